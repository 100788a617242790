PYTHON ?= python3
DATA ?= ../shared/data
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
FOR_USE := .venv/.for-use
FOR_TESTS := .venv/.for-tests
WITH_LLAMACPP := .venv/.with-llamacpp

.PHONY: demo lab test test-slow lint bench accuracy

# Runs the tour in a real kernel and prints its results.
demo: $(FOR_USE)
	$(BIN)/lmmagic run notebooks/01-tour.ipynb

lab: $(FOR_USE)
	$(BIN)/lmmagic lab notebooks -- $(JUPYTER_OPTIONS)

# The tests of GGUF files and of llama-server run if those are installed, as they are in CI.
test: $(FOR_TESTS)
	$(BIN)/python -m pytest -m "not slow"

test-slow: $(WITH_LLAMACPP)
	$(BIN)/python -m pytest -m slow

lint: $(WITH_LLAMACPP)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: $(WITH_LLAMACPP)
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.costs

# DATA is a folder with the public sets that docs/right-answers.md lists.
accuracy: $(WITH_LLAMACPP)
	$(BIN)/python -m benchmarks.accuracy --data $(DATA)

# Prebuilt wheels only, so it needs no compiler.
$(FOR_USE): pyproject.toml constraints.txt $(shell find jupyter-config -type f)
	$(PYTHON) -m venv .venv
	$(INSTALL) ".[lab,rag]"
	touch $@

$(FOR_TESTS): $(FOR_USE)
	$(INSTALL) ".[lab,rag,weaviate,dev]"
	touch $@

# This extra is compiled, which takes a C++ compiler and several minutes.
$(WITH_LLAMACPP): $(FOR_TESTS)
	$(INSTALL) ".[llamacpp]"
	touch $@
