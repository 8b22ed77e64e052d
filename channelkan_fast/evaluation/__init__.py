"""Scoring predictors on data sets, and reporting the scores."""

from .intervals import Estimate
from .reports import write_report
from .results import Result, Scores, SumRate
from .scoring import evaluate, group_speeds
from .tables import print_results

__all__ = [
    "Estimate",
    "Result",
    "Scores",
    "SumRate",
    "evaluate",
    "group_speeds",
    "print_results",
    "write_report",
]
