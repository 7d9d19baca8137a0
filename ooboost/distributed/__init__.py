"""Training on a cluster: each worker has a share of the rows, and the driver adds their sums."""
