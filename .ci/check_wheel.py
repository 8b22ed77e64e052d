"""Checks a wheel's contents, then installs it outside the checkout and runs it without Triton."""

import site
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

REQUIRED = (
    "channelkan_fast/py.typed",
    *(f"channelkan_fast/weights/{name}.safetensors" for name in ("doppler", "uma-array")),
)


def check_contents(wheel: Path) -> None:
    names = zipfile.ZipFile(wheel).namelist()
    packages = {name.split("/")[0] for name in names if ".dist-info/" not in name}
    if packages != {"channelkan_fast"} or not set(REQUIRED) <= set(names):
        sys.exit(f"{wheel} must hold channelkan_fast alone, with {REQUIRED}; it has {packages}")


def check_runs(wheel: Path, folder: Path) -> None:
    venv.create(folder)
    python = folder / "bin" / "python"
    install = ["-m", "pip", "--python", python, "install", "-q", "--no-deps", wheel]
    subprocess.run([sys.executable, *install], check=True)
    # The dependencies weigh gigabytes, so they are linked from here, less Triton and this project.
    borrowed = folder / "borrowed"
    borrowed.mkdir()
    for entry in Path(site.getsitepackages()[0]).iterdir():
        if "triton" not in entry.name and "channelkan" not in entry.name:
            (borrowed / entry.name).symlink_to(entry)
    next(folder.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(str(borrowed))
    for command in (["check"], ["demo", "--users", "100", "--steps", "50"]):
        subprocess.run([folder / "bin" / "channelkan", *command], cwd=folder, check=True)


if __name__ == "__main__":
    built = Path(sys.argv[1]).resolve()
    check_contents(built)
    with tempfile.TemporaryDirectory() as scratch:
        check_runs(built, Path(scratch))
