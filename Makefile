# Needs only make and Python 3.11 or newer. Every target creates the environment that it needs.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
KUBERNETES_VERSIONS ?= 1.29.4 1.34.3
# Those of kube-scheduler's that are off in the newest release above, and on in later ones.
LATER_GATES := NominatedNodeNameForExpectation ClearingNominatedNodeNameAfterBinding \
	SchedulerAsyncAPICalls DRAExtendedResource StorageCapacityScoring
# The tests that depend most on how kube-scheduler queues, nominates and preempts.
TELLING := $(patsubst %,tests/integration/test_%.py,volumes preemption sampling pending_pods shortlists)
# The tests mostly wait. Each worker takes whole files, and has a control plane of its own.
JOBS ?= 2
PYTEST := $(BIN)/pytest --numprocesses=$(JOBS) --dist=loadfile
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
IMAGE_ARCHIVE := type=oci,dest=dist/kube-extender-$(VERSION)-image.tar

# Memory and speed are measured with the allocator set as in the image.
soak bench: export MALLOC_MMAP_THRESHOLD_ := $(shell sed -n 's/^ENV MALLOC_MMAP_THRESHOLD_=//p' Dockerfile)

.DEFAULT_GOAL := help
.DELETE_ON_ERROR:

.PHONY: help
help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-15s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

.PHONY: install
install: $(VENV)/.dev ## Create .venv, with the extender and the tools to develop it

.PHONY: demo
demo: $(VENV)/.sandbox ## Watch the extender at work on a throwaway control plane (ARGS=--keep)
	@$(BIN)/extender demo $(ARGS)

# The soaks keep two cores busy by themselves, so they run afterwards, one at a time.
.PHONY: test
test: $(VENV)/.test ## Run the tests, with real etcd, kube-apiserver and kube-scheduler (ARGS=-x)
	$(PYTEST) --ignore=tests/soak $(ARGS)
	$(if $(ARGS),,$(BIN)/pytest tests/soak)

.PHONY: test-versions
test-versions: $(VENV)/.test ## Run the integration tests on the oldest and newest Kubernetes
	@failed=; for version in $(KUBERNETES_VERSIONS); do \
		echo "Kubernetes $$version"; \
		EXTENDER_KUBERNETES_VERSION=$$version $(PYTEST) tests/integration $(ARGS) \
			|| failed="$$failed $$version"; \
	done; \
	[ -z "$$failed" ] || { echo "Failed on Kubernetes$$failed" >&2; exit 1; }

.PHONY: test-skew
test-skew: $(VENV)/.test ## Run the most telling tests on the oldest Kubernetes, and with later feature gates
	EXTENDER_KUBERNETES_VERSION=$(firstword $(KUBERNETES_VERSIONS)) $(PYTEST) $(TELLING) $(ARGS)
	FEATURE_GATES='$(LATER_GATES)' $(PYTEST) $(TELLING) $(ARGS)

.PHONY: test-newest
test-newest: $(VENV)/.sandbox ## Run the unit tests on conda-forge's newest Python, with coverage
	python=$$($(BIN)/python .ci/conda-forge python)/python; $$python --version && \
		$(MAKE) coverage PYTHON=$$python VENV=$(VENV)/newest

.PHONY: test-lowest
test-lowest: $(VENV)/.sandbox ## Run a cross-section of the tests on the lowest versions that pyproject.toml allows
	PYTHON=$(BIN)/python .ci/lowest $(VENV)/lowest $(ARGS)

.PHONY: coverage
coverage: $(VENV)/.test ## Report how many of the engine's branches the unit tests take
	$(PYTEST) tests/unit --cov --cov-report=term $(ARGS)

.PHONY: soak
soak: $(VENV)/.dev ## Churn under faults and check the history (SEED=1 FAULTS=200 BINDS=10000)
	$(BIN)/python -m tests.soak $(if $(SEED),--seed $(SEED)) $(if $(FAULTS),--faults $(FAULTS)) \
		$(if $(BINDS),--binds $(BINDS)) $(if $(ONLY),--only $(ONLY)) \
		$(if $(MUTATION),--mutation $(MUTATION))

.PHONY: bench
bench: $(VENV)/.dev ## Measure speed and memory against baselines; keep the machine idle (ARGS=scale)
	$(BIN)/python -m bench $(ARGS)

.PHONY: lint
lint: $(VENV)/.dev ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

.PHONY: manifests
manifests: ## Render manifests/kube-extender.yaml from the chart (needs helm)
	manifests/render.sh >manifests/kube-extender.yaml

.PHONY: test-manifests
test-manifests: $(VENV)/.dev ## Check the chart, alerts and workflow (needs .ci/install-tools)
	helm lint --strict --quiet manifests/chart --set image.repository=kube-extender \
		--kube-version v1.34.3
	$(BIN)/pytest manifests/tests $(ARGS)
	actionlint .github/workflows/*.yaml

.PHONY: e2e
e2e: $(VENV)/.dev ## Test the image and the chart on kind (needs Docker, kind, kubectl, helm)
	PYTHON=$(BIN)/python e2e/run.sh $(ARGS)

.PHONY: release
release: $(VENV)/.dev ## Build and check the wheel and the chart in dist/ (IMAGE=registry/name; needs helm)
	PYTHON=$(BIN)/python .ci/release '$(IMAGE)' '$(TAG)'

.PHONY: release-image
release-image: ## Build the image for amd64 and arm64 (IMAGE=registry/name; PUSH=1; needs buildx)
	@[ -n '$(IMAGE)' ] || { echo "Name the image, as in IMAGE=registry.example/kube-extender" >&2; exit 1; }
	mkdir -p dist
	docker buildx build --platform linux/amd64,linux/arm64 --tag '$(IMAGE):$(VERSION)' \
		$(if $(PUSH),--push,--output $(IMAGE_ARCHIVE)) .

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "Python 3.11 or newer is needed: name one, as in make PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

# A stamp for each extra, so that the demo does not wait for the development tools.
$(VENV)/.sandbox $(VENV)/.test $(VENV)/.dev: $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@ $(VENV)/.sandbox $(if $(filter dev,$*),$(VENV)/.test)
