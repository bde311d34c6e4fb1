PYTHON ?= python3
BIN := .venv/bin
# JAX compiles for every new shape, so CI leaves out the tests that try many.
JAX_TESTS := tests/test_backends.py tests/layers tests/models/test_scan_classifier.py \
	-k "not (pillow or sizes_unknown or finer_copy or shrinking or stable_sort or distinct or Unifier)"

.PHONY: install demo test test-thorough lint test-jax test-oldest

install: .venv/installed

demo: .venv/installed
	$(BIN)/keras-onn demo

# Two test processes share two cores, and idle BLAS threads would spin on them.
test test-thorough test-jax: export OPENBLAS_NUM_THREADS = 1

test: lint test-jax .venv/test-installed
	$(BIN)/pytest -n 2 --dist loadfile -m "not thorough"

# The rest, which would take CI past 15 minutes.
test-thorough: .venv/test-installed
	$(BIN)/pytest -n 2 --dist loadfile -m thorough

lint: .venv/test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The layers and the scan again, and a whole training, in an environment that has no TensorFlow.
test-jax: .venv/jax/installed
	KERAS_BACKEND=jax JAX_NUM_CPU_DEVICES=2 \
		.venv/jax/bin/pytest -n 2 --dist worksteal -m "not slow" $(JAX_TESTS)

# Everything again, on the lowest version of each dependency.
test-oldest: | $(BIN)/uv
	$(PYTHON) -m venv .venv/oldest
	$(BIN)/uv pip install --quiet --python .venv/oldest --resolution lowest-direct --editable ".[test]"
	.venv/oldest/bin/pytest -n 2 --dist loadfile $(TESTS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(BIN)/uv: | $(BIN)/python
	$(BIN)/pip install --quiet uv

.venv/installed: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/test-installed: setup.cfg | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python .venv --editable ".[test]"
	touch $@

.venv/jax/installed: setup.cfg no-tensorflow.txt | $(BIN)/uv
	$(PYTHON) -m venv .venv/jax
	$(BIN)/uv pip install --quiet --python .venv/jax --excludes no-tensorflow.txt \
		--editable . jax pytest pytest-xdist hypothesis
	touch $@
