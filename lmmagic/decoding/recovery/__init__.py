"""What is tried where masks alone give no valid value, or one that reads badly."""
