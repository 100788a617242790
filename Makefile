PYTHON ?= python3
DATA ?= ../shared/data
WORKERS ?= 2
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
# One thread for each worker, since more would spin against those of the others.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses $(WORKERS)
FOR_USE := .venv/.for-use
FOR_TESTS := .venv/.for-tests
WITH_LLAMACPP := .venv/.with-llamacpp

.PHONY: demo lab test test-slow lint bench accuracy

# Runs the tour in a real kernel and prints its results.
demo: $(FOR_USE)
	$(BIN)/lmmagic run notebooks/01-tour.ipynb

lab: $(FOR_USE)
	$(BIN)/lmmagic lab notebooks -- $(JUPYTER_OPTIONS)

# The tests that need the llamacpp extra, chromium, llama-server or Ollama run if that is installed,
# as all are in CI. A file's tests share servers and kernels, so one worker takes them all.
test: $(FOR_TESTS)
	$(PYTEST) --dist loadfile -m "not slow"

test-slow: $(WITH_LLAMACPP)
	$(PYTEST) --dist loadgroup -m slow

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
