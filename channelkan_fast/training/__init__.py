"""Training a model of any family: repeatable, resumable, on one process or under torchrun."""

from .aligning import aligned
from .loop import NothingLearned, Outcome, train
from .recipe import FINE_TUNING_RATE, Recipe

__all__ = ["FINE_TUNING_RATE", "NothingLearned", "Outcome", "Recipe", "aligned", "train"]
