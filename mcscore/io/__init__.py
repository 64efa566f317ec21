"""Reads samples from files, as the command line does."""

from ._read import read

__all__ = ["read"]
