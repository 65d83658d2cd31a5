"""Hua et al.: ensemble selection by cuckoo search."""
