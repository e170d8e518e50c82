PYTHON ?= python3
BIN := .venv/bin
# Without cached bytecode, every command compiles its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint tools

demo: .venv/.local
	$(BIN)/gpuyard demo

test: tools
	$(BIN)/pytest $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

tools: .venv/.dev
	$(BIN)/python -m tests.support.prepare

# The stem is an extra of pyproject.toml.
.venv/.%: pyproject.toml requirements.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --disable-pip-version-check --editable '.[$*]'
	touch $@
