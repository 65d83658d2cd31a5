"""The papers' data sets and the suite of tables."""
