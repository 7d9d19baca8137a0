"""Models in the formats of other libraries: written for serving, and read for continuing."""
