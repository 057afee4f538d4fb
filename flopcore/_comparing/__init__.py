"""Lining up two reports, and saying why they differ."""
