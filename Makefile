# Every target but gpu-check sets up what it needs in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := CMakeLists.txt setup.py $(wildcard kernels/cpu/*.h kernels/cpu/*.cpp)
# A requirement, such as triton==3.6.0, to test on instead of the Triton that torch brings.
TRITON ?=
# Two test processes on two cores: idle OpenMP threads must sleep, not spin.
PYTEST := $(if $(TRITON),PYTHONPATH=$(CURDIR)/build/triton) \
  OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -q -n 2 --dist worksteal

.PHONY: demo test test-triton other-triton lint sanitize package-check cross-compile bench gpu-check

demo: $(VENV)/installed
	$(BIN)/channelkan demo

test: $(VENV)/installed-dev $(if $(TRITON),other-triton)
	$(PYTEST) $(SELECTION)
	TRITON_INTERPRET=0 $(PYTEST) -m compile

# The Triton tests alone.
test-triton: SELECTION := -k "triton or gpu"
test-triton: test

other-triton: $(VENV)/installed-dev
	rm -rf build/triton && $(BIN)/pip install -q --no-compile --no-deps --target build/triton "$(TRITON)"

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy channelkan_fast kernels bench setup.py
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
package-check: $(VENV)/installed-dev
	rm -rf dist && $(BIN)/python -m build
	$(BIN)/python .ci/check_wheel.py dist/*.whl

# Compiles the baseline kernels for 64-bit Arm. Debian's compiler is g++-aarch64-linux-gnu.
cross-compile: $(VENV)/installed-dev
	mkdir -p build && aarch64-linux-gnu-g++ -std=c++20 -O2 -Wall -Wextra -Werror -fopenmp -fPIC -shared \
	  -DCHANNELKAN_LANES=4 -DCHANNELKAN_MODULE=_baseline $$($(BIN)/python -m pybind11 --includes) \
	  kernels/cpu/bindings.cpp -o build/aarch64.so

# Needs no network: it runs in .venv if that is set up, or else on what $(PYTHON) has installed.
gpu-check: GPU_PYTHON := $(if $(wildcard $(VENV)/installed-dev),$(BIN)/python,$(PYTHON))
gpu-check:
	$(GPU_PYTHON) -m pip install -q --no-build-isolation --no-deps -e .
	$(GPU_PYTHON) -m bench.gpu $(GPU_CHECK_OPTIONS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml $(NATIVE) | $(BIN)/pip
	$(BIN)/pip install -q --no-compile -e .
	touch $@

$(VENV)/installed-dev: pyproject.toml $(NATIVE) | $(BIN)/pip
	CHANNELKAN_EXTRA_ISAS=emulated $(BIN)/pip install -q --no-compile -e ".[dev]"
	touch $@ $(VENV)/installed
