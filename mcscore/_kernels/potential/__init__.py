"""Fresh importance draws for each query, and their weighted moments."""
