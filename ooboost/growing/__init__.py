"""Grows one tree at a time. The grower sees sums and splits, and a shard sees the rows."""
