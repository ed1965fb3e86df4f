# See docs/install.md.
PYTHON ?= $(shell for name in python3.11 python3.12 python3.13 python3.14; do \
  $$name -c "" 2>/dev/null && echo $$name && exit; done; echo python3)
# An index to take torch from, such as PyTorch's own for CPU builds.
TORCH_INDEX ?=

# cpu or gpu: the one that .venv has, else gpu if this machine has an NVIDIA GPU.
INSTALLED := $(shell cat .venv/stack 2>/dev/null)
STACK := $(or $(INSTALLED),$(shell nvidia-smi -L >/dev/null 2>&1 && echo gpu || echo cpu))
ifeq ($(filter cpu gpu,$(STACK)),)
$(error STACK must be cpu or gpu, not "$(STACK)")
endif

BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt --no-warn-conflicts
# Named after what decides the installation, since a checkout changes the times of files.
STAMP := .venv/setup-$(STACK)-$(firstword $(shell cat pyproject.toml constraints.txt | cksum))

.PHONY: setup demo test test-slow test-cluster test-pythons bench peers constraints

setup: $(STAMP)

# The two builds of fbgemm write the same folder, so a change of stack starts afresh.
$(STAMP):
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 15) or sys.exit("Python 3.11 to 3.14 is needed: make PYTHON=...")'
	$(if $(filter-out $(STACK),$(INSTALLED)),rm -rf .venv)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@rm -f .venv/setup-* && echo $(STACK) > .venv/stack
	$(if $(TORCH_INDEX),@$(INSTALL) --no-deps --index-url '$(TORCH_INDEX)' torch)
	$(INSTALL) --editable '.[$(STACK),dev]'
	$(INSTALL) --no-deps torchrec dagster-postgres dagster-k8s dagster-dg-cli dagster-dg-core dagster-cloud-cli dagster-rest-resources
	@touch $@

demo: setup
	$(BIN)/rec-pipeline demo

test: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m compileall -q rec_pipeline assets resources
	$(BIN)/pytest --numprocesses 3

test-slow: setup
	$(BIN)/pytest --numprocesses 2 -m slow

# As root. The tests start Slurm, Kubernetes' control plane and PostgreSQL themselves, and none may skip.
test-cluster: setup
	tests/cluster/install.sh
	$(BIN)/pytest --numprocesses 2 -m cluster tests/cluster

PYTHONS ?= 3.12 3.13 3.14
test-pythons: setup
	TORCH_INDEX='$(TORCH_INDEX)' tests/pythons.sh $(PYTHONS)

# DATA is a folder with the public data sets of docs/benchmarks.md.
bench:
	@test -d '$(DATA)' || { echo 'Name the folder of the data sets: make bench DATA=FOLDER' >&2; exit 2; }
	$(MAKE) setup .peers/rectools/installed .peers/recbole/installed
	for name in epoch_speed list_speed rank_speed command_speed; do \
	  $(BIN)/python -m benchmarks.$$name '$(DATA)' || exit; done
	$(BIN)/python -m benchmarks.quality '$(DATA)' beauty-sasrec ml1m-sasrec --seeds 3
	$(BIN)/python -m benchmarks.next_period '$(DATA)' --peers

# The environments of the libraries that benchmarks/ compares with.
peers: $(patsubst benchmarks/peers/%.txt,.peers/%/installed,$(wildcard benchmarks/peers/*.txt))

.peers/%/installed: benchmarks/peers/%.txt
	$(PYTHON) -m venv --clear $(@D)
	$(if $(TORCH_INDEX),@$(@D)/bin/pip install --no-deps --constraint $< --index-url '$(TORCH_INDEX)' torch)
	$(@D)/bin/pip install --requirement $<
	$(if $(filter recbole,$*),$(@D)/bin/pip install --no-deps recbole==1.2.1)
	@touch $@

# Pins what .venv holds, without the marks of one build or one machine.
constraints:
	{ echo '# The versions that the tests ran with. Written by `make constraints`.'; \
	  $(BIN)/python -m pip list --format=freeze --exclude-editable --exclude pip \
	  | sed -E -e 's/\+.*//' -e '/^(nvidia|cuda|triton)/d'; } > constraints.txt
