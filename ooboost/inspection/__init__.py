"""Describes data, stores and models, and how far two of them have drifted apart."""
