# Each target makes the virtual environment that it needs. Only Python 3.11+ and make are required.

PYTHON ?= python3
VENV ?= .venv
ALL_EXTRAS = test,test-peers,test-tensorflow,test-cuda
BIN = $(VENV)/bin
PYTEST = $(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal

.PHONY: demo test test-all test-checked test-oldest test-wheel lint bench clean

demo: $(VENV)/with-bfloat16
	$(BIN)/python examples/demo.py

# Every op and kernel path, on a sample of the dtypes.
test: $(VENV)/with-test
	$(PYTEST) --subset sample

# Every test, with the other libraries.
test-all: $(VENV)/with-$(ALL_EXTRAS)
	$(PYTEST)

# The property tests, with kernels that check every memory access.
test-checked: $(VENV)/with-test
	NUMBA_TFOPS_CHECKED=1 $(PYTEST) --subset checked \
		--backend cpu-blocks,cpu-near,cpu-owners,cpu-partition,cpu-folded,cpu-streamed,cpu-transposed,cpu-slabs

# The oldest Numba and NumPy that pyproject.toml admits.
test-oldest:
	$(PYTHON) -m venv $(VENV)-oldest
	$(VENV)-oldest/bin/pip install -q -e ".[test]" -c .ci/oldest.txt
	$(VENV)-oldest/bin/python -m pytest -q -n 2 --subset oldest --backend cpu-owners,cpu-streamed

# A wheel, and an install from the last commit, each used from outside the checkout.
test-wheel:
	PYTHON=$(PYTHON) .ci/check-installs

lint: $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/with-bench
	$(BIN)/python -m bench workloads

clean:
	rm -rf $(VENV) $(VENV)-oldest build *.egg-info

$(VENV)/with-%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
