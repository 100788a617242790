"""The one table view, for batches, evaluations and comparisons."""
