"""Comparing each back end with the float64 reference."""
