"""Batches, evaluations and comparisons as plain data: their rows, scores, frames and files."""
