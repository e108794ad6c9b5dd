# Needs only make and Python 3.11 or newer. Every target creates the environment that it needs.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
KUBERNETES_VERSIONS ?= 1.29.4 1.34.3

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

.PHONY: test
test: $(VENV)/.dev ## Run the tests, with real etcd, kube-apiserver and kube-scheduler (ARGS=-x)
	$(BIN)/pytest $(ARGS)

.PHONY: test-versions
test-versions: $(VENV)/.dev ## Run the integration tests on the oldest and newest Kubernetes
	@set -e; for version in $(KUBERNETES_VERSIONS); do \
		echo "Kubernetes $$version"; \
		EXTENDER_KUBERNETES_VERSION=$$version $(BIN)/pytest tests/integration $(ARGS); \
	done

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
test-manifests: $(VENV)/.dev ## Check the chart, alerts and workflow (needs helm, promtool, actionlint)
	helm lint --strict --quiet manifests/chart --set image.repository=kube-extender
	$(BIN)/pytest manifests/tests $(ARGS)
	actionlint .github/workflows/*.yaml

.PHONY: e2e
e2e: $(VENV)/.dev ## Test the image and the chart on kind (needs Docker, kind, kubectl, helm)
	PYTHON=$(BIN)/python e2e/run.sh $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "Python 3.11 or newer is needed: name one, as in make PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

# A stamp for each extra, so that the demo does not wait for the development tools.
$(VENV)/.sandbox $(VENV)/.dev: $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
