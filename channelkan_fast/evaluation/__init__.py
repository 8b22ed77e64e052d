"""Scoring predictors on a data set, and plotting the scores."""

from .scoring import Result, Scores, evaluate, group_speeds

__all__ = ["Result", "Scores", "evaluate", "group_speeds"]
