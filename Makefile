# Each target sets up what it needs in a virtual environment. One that exists already is kept and added to.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-install lint docs
.DELETE_ON_ERROR:

demo: $(VENV)/.installed
	$(BIN)/lionet train

# Hundreds of tests start Python, which without bytecode takes twice as long to import Lionet.
unexport PYTHONDONTWRITEBYTECODE

# NumPy's own threads would spin, and take the processors from the other tests.
test: $(VENV)/.installed-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

test-install: $(VENV)/.installed-dev
	$(BIN)/pytest -o tmp_path_retention_policy=failed tests/install_checks.py

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

docs: $(VENV)/.installed-dev
	$(BIN)/python scripts/api_reference.py
	$(BIN)/python scripts/onnx_operators.py
	$(BIN)/python scripts/function_stubs.py
	$(BIN)/mkdocs build

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/.installed
