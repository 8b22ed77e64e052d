# Every target but gpu-check sets up what it needs in .venv.
PYTHON_VERSION := $(file < .python-version)
PYTHON ?= python$(PYTHON_VERSION)
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := CMakeLists.txt setup.py $(wildcard kernels/cpu/*.h kernels/cpu/*.cpp)
# A requirement, such as triton==3.6.0, to test on instead of the Triton that torch brings.
TRITON ?=
# Two test processes on two cores: idle OpenMP threads must sleep, not spin.
PYTEST := $(if $(TRITON),PYTHONPATH=$(CURDIR)/build/triton) \
  OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -q -n 2 --dist worksteal
# The installs compile no bytecode, and without it every import of torch takes 6 s more.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-quick test-triton test-compile other-triton lint sanitize package-check cross-compile bench gpu-check

demo: $(VENV)/installed
	$(BIN)/channelkan demo

test: $(VENV)/installed-dev $(if $(TRITON),other-triton)
	$(PYTEST) $(SELECTION)
	TRITON_INTERPRET=0 $(PYTEST) -m "compile and not exhaustive"

# Every model and ablation, on five chips. Run it on both Tritons after changing a kernel.
test-compile: $(VENV)/installed-dev $(if $(TRITON),other-triton)
	TRITON_INTERPRET=0 $(PYTEST) -m compile

# Leaves out what is interpreted, emulated or simulated, and what waits for a tracer, a new process
# or many training runs.
SLOW := gpu bench examples export/test_onnx.py data/simulate training/test_processes.py \
  training/test_loop.py ops/test_transforms.py data/test_loader.py \
  cpu/test_runtime.py cpu/test_bindings.py cli/test_check.py cli/test_demo.py test_docs.py test_format_1.py
test-quick: $(VENV)/installed-dev
	$(PYTEST) $(addprefix --ignore=tests/,$(SLOW)) -k "not (triton or emulated or killed or compile)"

# The Triton tests alone.
test-triton: SELECTION := -k "triton or gpu"
test-triton: test

other-triton: $(VENV)/installed-dev
	rm -rf build/triton && $(BIN)/pip install -q --no-compile --no-deps --target build/triton "$(TRITON)"

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy channelkan_fast kernels bench examples setup.py
	$(BIN)/clang-format --dry-run --Werror kernels/cpu/*.h kernels/cpu/*.cpp

bench: $(VENV)/installed-dev
	$(BIN)/python -m bench

# Builds a copy of the package with AddressSanitizer and UBSan, and drives its bindings.
sanitize: $(VENV)/installed-dev
	CMAKE_ARGS=-DSANITIZE=ON CHANNELKAN_EXTRA_ISAS=emulated \
	  $(BIN)/python setup.py -q build --build-base build/asan --build-lib build/asan/lib
	rm -rf build/asan/lib/tests && cp -r tests pyproject.toml build/asan/lib
	cd build/asan/lib && ASAN_OPTIONS=detect_leaks=0 OMP_WAIT_POLICY=passive \
	  LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	  $(abspath $(BIN))/python -m pytest -q -s tests/cpu/test_bindings.py

# Builds an sdist and a wheel from it, then installs and runs the wheel outside the checkout.
# Installing .venv has already built every instruction set, in an isolated environment.
package-check: $(VENV)/installed-dev
	rm -rf build/dist && PATH=$(abspath $(BIN)):$$PATH CHANNELKAN_ONLY_ISAS=baseline \
	  $(BIN)/python -m build --no-isolation --outdir build/dist
	$(BIN)/python .ci/check_wheel.py build/dist/*.whl

# Compiles the baseline kernels for 64-bit Arm. Debian's compiler is g++-aarch64-linux-gnu.
cross-compile: $(VENV)/installed-dev
	mkdir -p build && aarch64-linux-gnu-g++ -std=c++20 -O2 -Wall -Wextra -Werror -fopenmp -fPIC -shared \
	  -DCHANNELKAN_LANES=4 -DCHANNELKAN_MODULE=_baseline $$($(BIN)/python -m pybind11 --includes) \
	  kernels/cpu/bindings.cpp -o build/aarch64.so

# Needs no network: it runs in .venv if that is set up, or else on what python3 has installed,
# which may be as old as Python 3.12, torch 2.11 and Triton 3.6.
gpu-check: GPU_PYTHON ?= $(if $(wildcard $(VENV)/installed-dev),$(BIN)/python,python3)
gpu-check:
	$(GPU_PYTHON) -m pip install -q --no-build-isolation --no-deps --ignore-requires-python -e .
	$(GPU_PYTHON) -m bench.gpu $(GPU_CHECK_OPTIONS)

# The name holds the version, so an environment from another Python doesn't pass for this one.
PIP := $(BIN)/pip$(PYTHON_VERSION)
$(PIP):
	@$(PYTHON) -c 'import sys; sys.exit(not sys.version.startswith("$(PYTHON_VERSION)."))' || { \
	  echo "channelkan-fast needs Python $(PYTHON_VERSION), and '$(PYTHON)' isn't that. Get it with" \
	    "'uv python install $(PYTHON_VERSION)' or 'pyenv install $(PYTHON_VERSION)', or from python.org," \
	    "or name yours: make PYTHON=/path/to/python$(PYTHON_VERSION)" >&2; exit 1; }
	@test ! -e $(BIN)/pip || { echo "$(VENV) was made with another Python: delete it" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml $(NATIVE) $(PIP)
	$(BIN)/pip install -q --no-compile -e .
	touch $@

$(VENV)/installed-dev: pyproject.toml $(NATIVE) $(PIP)
	CHANNELKAN_EXTRA_ISAS=emulated $(BIN)/pip install -q --no-compile -e ".[dev]"
	touch $@ $(VENV)/installed
