"""`save`, `load`, and the migrations of earlier formats."""
