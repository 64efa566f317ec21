"""A k-d tree whose large nodes answer from their moments."""
