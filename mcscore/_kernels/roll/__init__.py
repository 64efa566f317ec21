"""Compiled sums for the ROLL loss and its bandwidths."""
