"""Binned rows on disk: how they get there, and how they are mapped back in."""
