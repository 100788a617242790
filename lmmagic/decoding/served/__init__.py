"""Holes that a server writes, followed word by word where a kernel picks tokens."""
