PYTHON ?= python3
TEST := .venv/bin
DEMO := .venv-demo/bin

.PHONY: demo test lint wheel-check

demo: .venv-demo/ready
	$(DEMO)/linlens demo

# Idle OpenMP threads would otherwise spin, and take the cores from the other workers.
test: lint
	OMP_WAIT_POLICY=PASSIVE $(TEST)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: .venv/ready
	$(TEST)/ruff check .
	$(TEST)/ruff format --check .
	$(TEST)/mypy
	$(TEST)/lint-imports

# The wheel alone, with no extras and away from the checkout, must run the demo.
wheel-check: .venv/ready
	set -e; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; \
	$(TEST)/python -m build --outdir "$$away/dist" .; \
	$(PYTHON) -m venv "$$away/env"; cd "$$away"; \
	env/bin/pip install --quiet dist/*.whl; \
	if env/bin/python -c "import torch" 2>/dev/null; then echo "the base install pulled in torch"; exit 1; fi; \
	env/bin/linlens demo --out report

.venv-demo/ready: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	$(DEMO)/pip install --quiet --editable .
	touch $@

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(TEST)/pip install --quiet "pip>=25.1"
	$(TEST)/pip install --quiet --group test --editable ".[torch,dask]"
	touch $@
