"""Weighted sums over samples: laying them out, choosing a kernel and running it."""
