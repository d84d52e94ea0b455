PYTHON ?= python3
BIN := .venv/bin
AGENTS := @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4 opencode-ai@1.19.5 @github/copilot@1.0.102
SLOW_AGENTS := @google/gemini-cli@0.72.0 @xai-official/grok@1.0.41 openclaw@2026.9.6
CLIENTS := acpx@0.19.1 @agentclientprotocol/sdk@2.14.0 @modelcontextprotocol/inspector@2.12.0
SERVERS := @modelcontextprotocol/server-everything@2026.8.31 @modelcontextprotocol/server-filesystem@2026.8.31
NPM_INSTALL := npm install --ignore-scripts --no-package-lock --no-audit --no-fund

.PHONY: demo test lint bench conformance agents slow-agents constraints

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

# Every agent, the slow ones too. It rewrites docs/compatibility.md.
conformance: .venv/.installed-dev agents slow-agents
	VK_REQUIRE_AGENTS=1 UPDATE_DOCS=1 $(BIN)/pytest --numprocesses auto -m '' tests/test_conformance.py tests/test_real_openclaw.py

# The real agents, clients and tool servers that the tests drive, and the benchmark's peer. Needs npm.
agents: .agents/node/bin/node
	$(NPM_INSTALL) --prefix .agents $(AGENTS) $(CLIENTS) $(SERVERS)
	$(PYTHON) -m venv .agents/python
	.agents/python/bin/pip install --quiet mcp-server-git==2026.10.19 fastmcp==4.2.12

slow-agents: .agents/node/bin/node
	PATH="$(CURDIR)/.agents/node/bin:$$PATH" $(NPM_INSTALL) --prefix .agents/slow $(SLOW_AGENTS)
	$(PYTHON) -m venv .agents/slow/hermes
	.agents/slow/hermes/bin/pip install --quiet 'hermes-agent[acp,mcp]==0.19.0'

# acpx and OpenClaw need a newer Node than Debian's: yours if it is 26 or later, and otherwise conda-forge's.
.agents/node/bin/node:
	if node -e 'process.exit(+(parseInt(process.versions.node) < 26))'; \
	then mkdir -p $(@D) && ln -s "$$(command -v node)" $@; \
	else micromamba create --yes --quiet --prefix "$(CURDIR)/.agents/node" --channel conda-forge 'nodejs=26'; fi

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
