"""Holes that a server writes, in whole stretches of text where a kernel picks tokens."""
