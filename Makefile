PYTHON ?= python3
BIN := .venv/bin

.PHONY: example test lint reference pins

example: .venv/ready ## Set up, and run the first example
	$(BIN)/levada run examples/orders/pipeline.yaml || [ $$? = 3 ]
	$(BIN)/levada query examples/orders/pipeline.yaml "select * from output order by order_id"

test: .venv/ready ## Set up, and run the tests
	$(BIN)/pytest -n auto --dist loadfile

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: .venv/ready ## Write the reference page from the components
	$(BIN)/levada schema --markdown > docs/reference.md

pins: ## Record the installed versions, which every later setup then gets
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q src
	touch $@
