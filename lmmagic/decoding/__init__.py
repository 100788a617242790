"""Fills one hole from plain data. It knows nothing of programs. Begin at filling.py."""
