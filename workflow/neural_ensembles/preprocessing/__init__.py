"""Column types, scaling, drift checks and splits."""
