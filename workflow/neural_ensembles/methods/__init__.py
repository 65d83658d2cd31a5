"""Method names, and users' own methods."""
