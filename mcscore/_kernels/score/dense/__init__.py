"""Every sample against a block of queries, by matrix products."""
