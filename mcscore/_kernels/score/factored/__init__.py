"""Sweeps, as products of points' and tilts' factors."""
