"""Making sure of a command's outputs before it starts on the work."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ..core.kinds import Kind
from ..core.paths import check_not_input, claim


@contextmanager
def claim_outputs(outputs: Mapping[Kind, Path | None], inputs: Sequence[Path]) -> Iterator[None]:
    """Claims those that were asked for."""
    with ExitStack() as claims:
        for kind, path in outputs.items():
            if path is None:
                continue
            if kind == Kind.PLOT:
                from ..evaluation.plots import check_plot_path

                check_plot_path(path)
            check_not_input(path, *inputs)
            claims.enter_context(claim(path, kind))
        yield
