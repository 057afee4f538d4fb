"""Results as files: the JSON form, reading it back, and safe writing."""
