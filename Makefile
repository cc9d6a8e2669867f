# `make demo` and `make test` need only a C++ compiler, make and Python.
PYTHON ?= python3
VENV := $(CURDIR)/.venv
export PATH := $(VENV)/bin:$(PATH)

# CUDA is built where there is a GPU, and only for that GPU.
CUDA ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo ON || echo OFF)
BUILD := build/main
INSTALL := $(VENV)/bin/pip install --quiet --no-build-isolation . -Cbuild-dir=$(BUILD) \
	-Ccmake.define.ONEPASS_CUDA=$(CUDA) -Ccmake.define.CMAKE_CUDA_ARCHITECTURES=native \
	-Ccmake.define.CMAKE_EXPORT_COMPILE_COMMANDS=ON

.PHONY: demo test format clean

demo: $(VENV)/has-build
	@echo "Building onepass with CUDA $(CUDA); this takes a few minutes."
	$(INSTALL)
	$(VENV)/bin/python examples/demo.py
	@echo "Next: . .venv/bin/activate, then 'onepass info' or 'onepass bench tanh'."

test: $(VENV)/has-build $(VENV)/has-test
	$(INSTALL) -Ccmake.define.ONEPASS_TESTS=ON
	$(VENV)/bin/cmake --build $(BUILD)
	$(VENV)/bin/ctest --test-dir $(BUILD) --parallel 2 --output-on-failure
	$(VENV)/bin/pytest -q $(PYTEST_FLAGS)

format: $(VENV)/has-lint
	$(VENV)/bin/clang-format -i $$(git ls-files '*.c' '*.cpp' '*.h' '*.hpp')
	$(VENV)/bin/ruff format

clean:
	rm -rf build dist

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet 'pip>=25.1'

# A dependency group of pyproject.toml.
$(VENV)/has-%: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --group $*
	touch $@
