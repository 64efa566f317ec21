"""What a tilt does to a query or a distribution, and whether to trust that."""
