"""Time and memory of a count, beside the peers in the same run."""
