"""Sums over the samples that bounds cannot rule out."""
