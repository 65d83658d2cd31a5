"""The scikit-learn estimators for tabular data."""
