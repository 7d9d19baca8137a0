"""Cross-validation, tuning and feature selection, each on one store that is binned once."""
