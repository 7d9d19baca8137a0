"""Measures of fit. Each is built from exact sums, so threads and batches cannot change it."""
