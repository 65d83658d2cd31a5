"""Numba kernels, losses and solvers."""
