"""Speed and accuracy benchmarks against peer libraries: see `python -m benchmarks --help`."""
