"""Sums with a weight for each window of each image."""
