"""A whole small call in one kernel."""
