PYTHON ?= python3
BIN := .venv/bin
AGENTS := @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4 opencode-ai@1.19.5
SERVERS := @modelcontextprotocol/server-everything@2026.8.31 @modelcontextprotocol/server-filesystem@2026.8.31

.PHONY: demo test lint bench agents constraints

demo: .venv/.installed
	$(BIN)/vk demo

test: .venv/.installed-dev
	$(BIN)/pytest --numprocesses auto

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-dev agents
	$(BIN)/python -m benchmarks

# The real agents and tool servers that the tests drive, and the benchmark's peer. Needs npm.
agents:
	npm install --prefix .agents --ignore-scripts --no-package-lock --no-audit --no-fund $(AGENTS) $(SERVERS)
	$(PYTHON) -m venv .agents/python
	.agents/python/bin/pip install --quiet mcp-server-git==2026.10.19 fastmcp==4.2.12

constraints: .venv/.installed-dev
	$(BIN)/pip freeze --exclude-editable > constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Veritas needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@ .venv/.installed
