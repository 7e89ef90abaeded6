# Everything is installed into .venv, compiled. `PYTHONPATH=src` runs the same code interpreted.

PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
FOLDERS := api journal cluster engine oms venue marketdata posttrade gateway client ops chaos cli
SOURCES := $(shell find $(FOLDERS) src/quorumex -name '*.py' -o -name '*.toml' -o -path '*/page/*') setup.py pyproject.toml
PROTOS := $(wildcard proto/quorumex/v1/*.proto)
GENERATED ?= src
# Generated code needs a protobuf no older than its generator's, so the generator is an old one, in
# an environment of its own. It has wheels for Python 3.13 and earlier.
GENERATOR := grpcio-tools==1.66.2
GENERATOR_PYTHON ?= $(PYTHON)
PROTOC := PATH="$(abspath $(BIN)):$$PATH" build/generator/bin/python -m grpc_tools.protoc -I proto
LOWEST_TESTS ?= tests/client
# The commit of each release. The gRPC API must stay compatible with all of them.
RELEASES := 47c2f2bb800b1e59ddaeaf4a1b504b8eff3ec229

.PHONY: demo install test test-lowest test-python test-first-release bench lint generate check-generated check-breaking record-released clean

demo: install
	$(BIN)/quorumex demo

install: .venv/installed

test: install
	$(BIN)/python -m pytest -n 3 -m "not (outside or docker or slow)"
	PYTHONPATH=src $(BIN)/python -m pytest -n 2 -m "interpreted and not slow"

# The compiled build, with the lowest version of each dependency that pyproject.toml allows.
test-lowest: install
	$(PYTHON) -m venv --clear build/lowest
	$(PYTHON) .ci/lowest.py >build/lowest/requirements.txt
	build/lowest/bin/python -m pip install --quiet --no-compile -r build/lowest/requirements.txt \
		"$$(echo build/wheel/*.whl)[test]"
	build/lowest/bin/python -m pytest -n 2 --dist worksteal -m "not (outside or slow)" $(LOWEST_TESTS)

# Compiles for another Python, and leaves .venv as it is: make test-python PYTHON=python3.15
test-python:
	$(PYTHON) -m venv --clear build/python
	rm -rf build/lib*
	build/python/bin/python -m pip install --quiet ".[test]"
	build/python/bin/quorumex --version | grep '(compiled)'
	build/python/bin/quorumex demo
	build/python/bin/python -m pytest -n 2 -m "not (outside or slow)" tests/venue tests/oms tests/client

# Shows that the tests in tests/promise/ can fail: the first release has each of their faults.
test-first-release: install
	rm -rf build/first-release && mkdir -p build/first-release
	git archive $(firstword $(RELEASES)) | tar -x -C build/first-release
	PYTHONPATH=$(abspath build/first-release/src) $(BIN)/python -m pytest -n 3 --tb=line -rp \
		--confcutdir tests/promise tests/promise | tee build/first-release.log
	grep -q '^=* [0-9]* failed in ' build/first-release.log

bench: install
	$(PIP) "$$(echo build/wheel/*.whl)[bench]"
	$(BIN)/python bench/compare.py $(PARTS)

lint: .venv/lint-tools check-generated check-breaking
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=src $(BIN)/lint-imports
	$(BIN)/buf lint proto
	$(BIN)/buf format --diff --exit-code proto

generate: .venv/lint-tools build/generator/installed
	$(PROTOC) --python_out=$(GENERATED) --mypy_out=quiet:$(GENERATED) $(PROTOS)
	$(PROTOC) --grpc_python_out=$(GENERATED) --mypy_grpc_out=quiet:$(GENERATED) \
		$(shell grep -l '^service' $(PROTOS))

check-generated: .venv/lint-tools
	rm -rf build/generated && mkdir -p build/generated
	$(MAKE) --no-print-directory generate GENERATED=build/generated
	diff -r -x __init__.py -x __pycache__ build/generated/quorumex/v1 src/quorumex/v1

# FILE, in proto/buf.yaml, is buf's strictest category: it covers the wire, JSON and generated code.
check-breaking: .venv/lint-tools
	mkdir -p build
	for release in $(RELEASES); do \
		git archive --output build/released-proto.tar $$release proto && \
		$(BIN)/buf breaking proto --against 'build/released-proto.tar#subdir=proto' || exit 1; \
	done

# Adds what is new to the lists in tests/released/, which may only grow.
record-released: install
	PYTHONPATH=tests $(BIN)/python -m released.record

clean:
	rm -rf .venv build dist src/*.egg-info

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Quorumex needs Python 3.11 or later")'
	$(PYTHON) -m venv .venv

.venv/installed: $(SOURCES) $(PROTOS) | $(BIN)/python
	@echo "Installing and compiling; this takes a minute or two"
	rm -rf build/lib* build/wheel
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir build/wheel .
	$(PIP) --force-reinstall --no-deps build/wheel/*.whl
	$(PIP) "$$(echo build/wheel/*.whl)[test]"
	touch $@

.venv/lint-tools: pyproject.toml | $(BIN)/python
	$(BIN)/python -c 'import tomllib; p = tomllib.load(open("pyproject.toml", "rb"))["project"]; extras = p["optional-dependencies"]; print(*p["dependencies"], *extras["lint"], *extras["test"], sep="\n")' >.venv/lint-tools.txt
	$(PIP) -r .venv/lint-tools.txt
	touch $@

build/generator/installed: Makefile
	$(GENERATOR_PYTHON) -m venv --clear build/generator
	build/generator/bin/python -m pip install --quiet --only-binary :all: $(GENERATOR) || \
		{ echo "If this Python is later than 3.13, set GENERATOR_PYTHON to an earlier one" >&2; exit 1; }
	touch $@
