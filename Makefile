PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PEERS = $(patsubst tests/peers/%.txt,.peers/%/.ready,$(wildcard tests/peers/*.txt))
# These extras are compiled against a library's headers, so their tests run only where those are installed.
LIBVIRT = $(shell pkg-config --exists libvirt 2>/dev/null && echo ,libvirt)
JOURNAL = $(shell pkg-config --exists libsystemd 2>/dev/null && echo ,journal)
PACKAGES = common sched agent conductor cli testing

NEWEST = 3.13
NEWEST_PYTHON ?= $(shell python$(NEWEST) -c 'import sys; print(sys.executable)' 2>/dev/null || echo .venvs/conda/bin/python)
# What depends most on the version of Python or of a library: the daemons on real servers, and each library's user.
VERSION_TESTS ?= \
	tests/system/test_real_servers.py tests/system/test_signals.py tests/system/test_bare_rpc.py \
	tests/system/test_operating.py tests/project/test_install.py tests/stored \
	tests/common/config tests/common/daemon tests/common/files tests/common/http tests/common/db/test_database_url.py \
	tests/sched/api/test_access.py tests/cli/commands/test_up.py tests/cli/replay/test_simulate.py \
	tests/sched/planner/test_from_files.py \
	tests/agent/drivers/test_ironic.py tests/agent/drivers/test_libvirt.py tests/agent/drivers/test_libvirt_seed.py

.PHONY: demo test test-long test-lowest test-newest test-host lint format sample-config

demo: $(VENV)/.runtime
	$(BIN)/roost demo

test: $(VENV)/.test
	$(BIN)/python -m compileall -q $(PACKAGES)
	$(BIN)/pytest -n 3 --dist worksteal -m "not peers and not long and not host" --durations 10

test-long: $(VENV)/.test $(PEERS)
	$(BIN)/pytest -n 4 --dist worksteal -m "(peers or long) and not host" --durations 10

test-lowest test-newest: test-%: .venvs/%/.ready .peers/ironic/.ready
	PYTHONDONTWRITEBYTECODE= .venvs/$*/bin/pytest -n 3 --dist worksteal -m "not host" --durations 10 $(VERSION_TESTS)

# Each lower bound becomes a pin, so one that cannot be installed is an error. setuptools is left at its newest, as
# users get it: an old one would supply pkg_resources to libraries that fail without it.
.venvs/lowest/.ready: setup.cfg setup.py | $(VENV)/.test
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	grep -oE '[[:alnum:]._-]+>=[0-9.]+' setup.cfg | grep -v '^setuptools' | sed 's/>=/==/' > $(@D)/pins.txt
	$(call install-tests,--constraint $(@D)/pins.txt)
	touch $@

.venvs/newest/.ready: setup.cfg setup.py | $(VENV)/.test $(filter .venvs/%,$(NEWEST_PYTHON))
	$(BIN)/uv venv --quiet --clear --no-python-downloads --python $(NEWEST_PYTHON) $(@D)
	$(call install-tests)
	touch $@

install-tests = $(BIN)/uv pip install --quiet --python $(@D)/bin/python $(1) pip --editable '.[test$(LIBVIRT)$(JOURNAL)]'

.venvs/conda/bin/python:
	@command -v micromamba >/dev/null || { echo "install python$(NEWEST) or micromamba, or set NEWEST_PYTHON" >&2; exit 1; }
	micromamba create --quiet --yes --prefix $(CURDIR)/.venvs/conda --override-channels --channel conda-forge python=$(NEWEST)

test-host: $(VENV)/.test
	CI=true $(BIN)/pytest tests/host -m host --verbose --durations 10

.peers/%/.ready: tests/peers/%.txt | $(VENV)/.test
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(@D)/bin/python --requirement $<
	touch $@

# mypy cannot follow setup.py's mapping of folders, so it reads them through links.
lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/links/roost
	for package in $(PACKAGES); do ln -sfn ../../../$$package build/links/roost/$$package; done
	cd build/links && $(abspath $(BIN))/mypy --strict --config-file ../../pyproject.toml -p roost

format: $(VENV)/.lint
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

sample-config: $(VENV)/.runtime
	PYTHONWARNINGS=ignore $(BIN)/oslo-config-generator --config-file etc/sample-config.ini --output-file etc/roost.conf.sample

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: setup.cfg setup.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.%: setup.cfg setup.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*$(LIBVIRT)$(JOURNAL)]'
	touch $@
