"""Files, text, seeds, threads, Numba options, linear algebra and the record codec."""
