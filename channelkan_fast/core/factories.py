"""`package.module:factory@weights`: how the command names a user's own model."""

import inspect
import os
import pkgutil
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from .errors import InputError

_NAME = re.compile(r"(\w[\w.]*:\w[\w.]*)(?:@(.+))?", re.DOTALL)


@dataclass(frozen=True)
class Factory:
    """Only the user's own words name code to import: no file that is read ever does."""

    target: str
    weights: Path | None

    @classmethod
    def parse(cls, name: object) -> Self | None:
        """None for anything else, such as a file whose name has a colon."""
        match = isinstance(name, str) and not os.path.exists(name) and _NAME.fullmatch(name)
        return cls(match[1], Path(match[2]) if match[2] else None) if match else None

    @property
    def name(self) -> str:
        return self.weights.stem if self.weights else self.target.partition(":")[2]

    def __call__(self, **sizes: int) -> Any:
        """Calls the factory with those of `sizes` that it names."""
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        try:
            factory = pkgutil.resolve_name(self.target)
            signature = inspect.signature(factory)
            given = {name: size for name, size in sizes.items() if name in signature.parameters}
            signature.bind(**given)
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            raise InputError(
                f"can't call {self.target}: {error}. A factory may take {', '.join(sizes)}"
            ) from error
        return factory(**given)
