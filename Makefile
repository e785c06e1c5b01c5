# `make help` lists the targets. Each installs what it needs.
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q --durations=5

.PHONY: help demo demo-down test quick lint unit e2e venv generate push bench
.NOTPARALLEL:
# Without byte code, each of the many processes that tests start would compile everything anew.
unexport PYTHONDONTWRITEBYTECODE

help:
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1|/p' Makefile | awk -F'|' '{printf "make %-10s %s\n", $$1, $$2}'

demo: .venv/has-client  ## start a cluster and a pool, and run jobs on it
	@e2e/demo

demo-down:  ## remove the demo's cluster
	@e2e/cluster down

# e2e begins with the tests that mostly wait, so those that only compute run beside it.
test: lint  ## every check
	@$(MAKE) --no-print-directory unit ARGS='-m live'
	@mkdir -p build
	@nice -n 19 $(PYTEST) -m 'not live' > build/quick.log 2>&1 & quick=$$!; \
	  e2e/run; e2e=$$?; wait $$quick; quick=$$?; cat build/quick.log; exit $$((e2e || quick))

quick: lint  ## lint, and the tests that start no daemon
	$(PYTEST) -n 2 -m 'not live' $(ARGS)

lint: venv  ## ruff, mypy and import-linter
	$(BIN)/ruff format --check -q
	$(BIN)/ruff check -q
	$(BIN)/mypy
	$(BIN)/lint-imports

unit: venv  ## all of tests/, with those on local pools; ARGS go to pytest
	@e2e/prepare tests
	$(PYTEST) -n 3 --dist worksteal $(ARGS)

e2e: venv  ## e2e/ on a cluster of its own; ARGS go to pytest
	@e2e/run $(ARGS)

venv: .venv/has-all  ## the development environment, in .venv

generate: venv  ## rewrite the CRD and the reference pages from their sources
	$(BIN)/python -m condorpool_operator.generate
	$(BIN)/python -m condorpool.config.reference > docs/reference/knobs.md
	cp crds/*.yaml charts/condorpool/files/crd.yaml

push: .venv/has-client  ## publish the images and the chart under REGISTRY=HOST/PATH
	@images/push "$(REGISTRY)"

bench: venv  ## measure beside real HTCondor; ARGS go to the benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

.venv/has-client: pyproject.toml constraints.txt
	@e2e/prepare venv .
	@touch $@

.venv/has-all: pyproject.toml constraints.txt
	@e2e/prepare venv '.[operator,dev]'
	@touch $@ .venv/has-client
