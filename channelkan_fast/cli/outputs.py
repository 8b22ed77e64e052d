"""Making sure of a command's outputs before it starts on the work."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ..core.errors import InputError
from ..core.kinds import Kind
from ..core.paths import check_not_input, claim


@contextmanager
def claim_outputs(
    outputs: Iterable[tuple[Kind, Path | None]], inputs: Sequence[Path]
) -> Iterator[None]:
    """Claims those that were asked for."""
    asked = [(kind, path) for kind, path in outputs if path]
    if len({path.resolve() for _, path in asked}) < len(asked):
        raise InputError("two outputs name one file, and each needs its own")
    with ExitStack() as claims:
        for kind, path in asked:
            if kind == Kind.PLOT:
                from ..evaluation.plots import check_plot_path

                check_plot_path(path)
            check_not_input(path, *inputs)
            claims.enter_context(claim(path, kind))
        yield
