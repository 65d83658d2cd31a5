"""A study of a table with one target column."""
