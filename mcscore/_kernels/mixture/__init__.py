"""Compiled loops over the components of a Gaussian mixture."""
