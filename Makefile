PYTHON ?= python3
BIN := .venv/bin
JAX_TESTS := tests/layers tests/models tests/backbones

.PHONY: install demo test lint test-jax test-oldest

install: .venv/installed

demo: .venv/installed
	$(BIN)/keras-onn demo

test: lint test-jax .venv/test-installed
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The layers and models again, in an environment that has no TensorFlow.
test-jax: .venv/jax/installed
	KERAS_BACKEND=jax .venv/jax/bin/pytest -n 2 --dist loadfile -m "not slow" $(JAX_TESTS)

# Everything again, on the lowest version of each dependency.
test-oldest: | $(BIN)/python
	$(BIN)/pip install --quiet uv
	$(PYTHON) -m venv .venv/oldest
	$(BIN)/uv pip install --quiet --python .venv/oldest --resolution lowest-direct --editable ".[test]"
	.venv/oldest/bin/pytest -n 2 --dist loadfile $(TESTS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/test-installed: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[test]"
	touch $@

.venv/jax/installed: | $(BIN)/python
	$(PYTHON) -m venv .venv/jax
	.venv/jax/bin/pip install --quiet jax keras huggingface_hub safetensors scipy pillow \
		pytest pytest-xdist hypothesis
	touch $@
