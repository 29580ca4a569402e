# Every target sets up its own environment in $(VENV), from requirements.lock, with the pip settings of this machine.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: demo test test-xla lint setup lock

demo: $(READY)
	$(BIN)/oarlock demo $(ARGS)

# Many tests start another Python, which is twice as quick with bytecode kept.
test: $(READY)
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 $(ARGS)

test-xla: $(READY)
	OARLOCK_DEVICE=xla:cpu $(MAKE) test ARGS=tests/ops

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: $(READY)

$(READY): requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "Oarlock needs Python 3.10 or later: set PYTHON.")'
	test -x $(BIN)/python || $(PYTHON) -m venv --without-pip $(VENV)
	@# Debian's Python has no ensurepip unless python3-venv is installed; its own pip can then fill the environment.
	@if $(BIN)/python -m pip --version >/dev/null 2>&1 || $(BIN)/python -m ensurepip >/dev/null 2>&1; then \
		pip="$(BIN)/python -m pip"; \
	elif $(PYTHON) -m pip --version >/dev/null 2>&1; then \
		pip="$(PYTHON) -m pip --python $(BIN)/python"; \
	else \
		echo "$(PYTHON) has neither pip nor ensurepip. On Debian or Ubuntu, install python3-venv." >&2; exit 1; \
	fi; \
	echo "Installing the locked dependencies into $(VENV)"; \
	$$pip install --quiet --no-deps --require-hashes -r requirements.lock && \
	$$pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

# Needs uv. Keeps the pinned versions that still fit; `make lock ARGS=--upgrade` takes the newest.
lock:
	uv pip compile --quiet pyproject.toml --group dev --group build --universal --python-version 3.10 \
		--generate-hashes --no-annotate --custom-compile-command "make lock" --output-file requirements.lock $(ARGS)
