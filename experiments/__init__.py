"""Simulation studies that take too long for the tests."""
