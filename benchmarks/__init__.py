"""Timings against other libraries. Run with ``make bench``."""
