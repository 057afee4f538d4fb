"""The cost of generating text."""
