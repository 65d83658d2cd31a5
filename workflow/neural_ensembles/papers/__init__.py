"""The reproductions of both papers."""
