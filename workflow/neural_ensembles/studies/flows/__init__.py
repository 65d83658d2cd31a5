"""A study of a table of flows."""
