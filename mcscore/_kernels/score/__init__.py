"""Compiled weighted sums over samples. They know exponents, not noise levels."""
