"""Maps `kernels/` into the package and builds its native modules with CMake."""

import os
import platform
import shlex
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

ISAS = ["baseline"] + (["avx2", "avx512"] if platform.machine() == "x86_64" else [])
ISAS = os.environ.get("CHANNELKAN_ONLY_ISAS", "").split() or ISAS
ISAS += os.environ.get("CHANNELKAN_EXTRA_ISAS", "").split()


class CMakeBuild(build_ext):
    def build_extensions(self) -> None:
        import pybind11

        output = Path(self.get_ext_fullpath(self.extensions[0].name)).resolve().parent
        configure = [
            *("cmake", "-S", ".", "-B", self.build_temp, f"-DISAS={';'.join(ISAS)}"),
            f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={output}",
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
            *shlex.split(os.environ.get("CMAKE_ARGS", "")),
        ]
        subprocess.run(configure, check=True)
        subprocess.run(["cmake", "--build", self.build_temp, "-j", str(len(ISAS))], check=True)


KERNELS = "channelkan_fast.kernels"
setup(
    packages=[
        *find_packages(include=["channelkan_fast*"]),
        KERNELS,
        f"{KERNELS}.cpu",
        f"{KERNELS}.gpu",
        f"{KERNELS}.gpu.doppler",
    ],
    package_dir={"channelkan_fast": "channelkan_fast", KERNELS: "kernels"},
    package_data={"channelkan_fast": ["py.typed", "weights/*.safetensors"]},
    include_package_data=False,
    ext_modules=[Extension(f"{KERNELS}.cpu._{isa}", sources=[]) for isa in ISAS],
    cmdclass={"build_ext": CMakeBuild},
)
