"""Launchers of the native kernels."""
