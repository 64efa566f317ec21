"""Sweeps whose tilts lie on a line."""
