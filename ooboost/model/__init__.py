"""Trained models: their trees, how they score rows, and their file."""
