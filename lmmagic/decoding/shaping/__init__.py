"""Helps a model with a hole that has a shape and opens its turn. `literal` turns it off."""
