"""Gaussian mixtures: their closed forms, and their fit to samples."""
