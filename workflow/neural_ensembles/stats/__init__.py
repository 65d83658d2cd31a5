"""Confidence intervals, paired differences and rank tests."""
