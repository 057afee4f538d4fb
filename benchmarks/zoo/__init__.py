"""Counting the public model zoos, and checking each count against an independent one."""
