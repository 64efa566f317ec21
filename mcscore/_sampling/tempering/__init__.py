"""Samples a density that is known only by its potential."""
