"""Simulated 3GPP channels."""

from .datasets import simulate, simulate_to_file
from .scenario import Scenario

__all__ = ["Scenario", "simulate", "simulate_to_file"]
