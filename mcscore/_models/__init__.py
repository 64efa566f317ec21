"""The models that users hold, and what they return."""
