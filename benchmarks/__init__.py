"""Measures Veritas against its targets. Run `make bench`; docs/performance.md gives the method."""
