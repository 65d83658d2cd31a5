"""Read a file into a typed DataFrame."""
