"""Yao, Fischer and Brown: negative correlation learning with an evolved λ."""
