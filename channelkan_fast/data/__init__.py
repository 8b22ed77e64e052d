"""Channel files as users saved them, read as samples of history and target. See docs/data.md."""

from .dataset import Block, Dataset
from .files.options import FileOptions
from .opening import open_dataset
from .sampler import Sampler
from .samples import as_dataset

__all__ = ["Block", "Dataset", "FileOptions", "Sampler", "as_dataset", "open_dataset"]
