"""Tables, charts and HTML pages that are independent of any feature."""
