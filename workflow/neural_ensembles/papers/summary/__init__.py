"""The analysis and report sections that span both papers."""
