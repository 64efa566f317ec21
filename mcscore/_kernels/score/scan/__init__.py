"""One query at a time through every sample."""
