"""Imports run downwards only, as docs/architecture.md draws them."""

import ast
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = "channelkan_fast"
# From the top. Those on one floor don't import each other.
FLOORS = [
    "__main__",
    "cli",
    "checks",
    "training export",
    "evaluation",
    "catalog",
    "inference",
    "checks.verification",  # a GPU engine checks its kernels before their first use
    "models data",
    "ops graphed_step",
    "reference",
    "core",
    "kernels",
]
DEPTH = {name: depth for depth, floor in enumerate(FLOORS) for name in floor.split()}


def imports(folder, package):
    """Each module under `folder`, with each name in the package that it imports, however lazily."""
    for path in sorted((ROOT / folder).rglob("*.py")):
        module = ".".join([package, *path.relative_to(ROOT / folder).with_suffix("").parts])
        for node in ast.walk(ast.parse(path.read_text())):
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            start = ""
            if isinstance(node, ast.ImportFrom):
                source = "." * node.level + (node.module or "")
                start = resolve_name(source, module.rpartition(".")[0]) + "."
            names = [start + alias.name for alias in node.names]
            yield from ((module, name) for name in names if name.startswith(f"{PACKAGE}."))


def part_of(name):
    return max((part for part in DEPTH if f"{name}.".startswith(f"{PACKAGE}.{part}.")), key=len)


def test_imports_run_downwards():
    found = [*imports(PACKAGE, PACKAGE), *imports("kernels", f"{PACKAGE}.kernels")]
    assert (f"{PACKAGE}.catalog", f"{PACKAGE}.core.checkpoint") in found
    upwards = [
        (module, name)
        for module, name in found
        if module != f"{PACKAGE}.__init__"
        and name != f"{PACKAGE}.__version__"
        and part_of(name) != part_of(module)
        and DEPTH[part_of(name)] <= DEPTH[part_of(module)]
    ]
    assert upwards == []


def test_the_benchmarks_take_only_the_entry_point_from_the_command():
    names = {name for _, name in imports("bench", "bench") if name.startswith(f"{PACKAGE}.cli")}
    assert names <= {f"{PACKAGE}.cli.main"}
