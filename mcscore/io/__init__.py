"""Reads samples from files."""
