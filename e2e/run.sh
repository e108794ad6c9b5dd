#!/usr/bin/env bash
# Builds the image, creates a kind cluster, runs the tests in this directory and deletes the cluster.
# Arguments go to pytest. With E2E_KEEP=1 the cluster stays, and the next run uses it again.
set -euo pipefail
cd "$(dirname "$0")/.."

cluster=kube-extender-e2e
artifacts=$PWD/artifacts/e2e
export E2E_IMAGE=kube-extender:e2e E2E_KUBECONFIG=$artifacts/kubeconfig
# The release that test_upgrade.py starts from.
released=2ee5431
# kind writes its context here, and so leaves the user's own alone.
export KUBECONFIG=$E2E_KUBECONFIG

fail() {
  echo "e2e: $*" >&2
  exit 1
}

finish() {
  local status=$?
  if [ "$status" != 0 ]; then
    kind export logs --name "$cluster" "$artifacts/logs" >/dev/null || true
    echo "e2e: failed; the cluster's logs are in $artifacts/logs" >&2
  fi
  if [ -n "${E2E_KEEP:-}" ]; then
    echo "e2e: kept the cluster: export KUBECONFIG=$KUBECONFIG" >&2
  else
    kind delete cluster --name "$cluster"
  fi
  exit "$status"
}

# kind gives a node a fixed 30 seconds to boot, which a busy machine can miss.
create_cluster() {
  for _ in 1 2 3 4; do
    kind delete cluster --name "$cluster" --quiet
    kind create cluster --name "$cluster" --config e2e/kind.yaml --retain --wait 5m \
      --image "${KIND_NODE_IMAGE:-kindest/node:v1.34.3}" && return
  done
  fail "kind could not create the cluster"
}

for tool in docker kind kubectl helm; do
  command -v "$tool" >/dev/null || fail "$tool is not on PATH"
done
docker info >/dev/null 2>&1 || fail "no Docker engine answers \`docker info\`"

rm -rf "$artifacts"
mkdir -p "$artifacts"
docker build --tag "$E2E_IMAGE" ${PYTHON_IMAGE:+--build-arg "PYTHON_IMAGE=$PYTHON_IMAGE"} .
images=("$E2E_IMAGE")
if git cat-file -e "$released" 2>/dev/null; then
  export E2E_RELEASED_IMAGE=kube-extender:released
  git archive --prefix=released/ "$released" extender manifests/chart pyproject.toml README.md |
    tar -x -C "$artifacts"
  docker build --tag "$E2E_RELEASED_IMAGE" --build-arg "IMAGE=$E2E_IMAGE" \
    --file e2e/released.Dockerfile "$artifacts/released"
  images+=("$E2E_RELEASED_IMAGE")
else
  echo "e2e: THE UPGRADE WILL NOT BE TESTED: this clone lacks the commit $released" >&2
fi

trap finish EXIT
if kind get clusters 2>/dev/null | grep -qx "$cluster"; then
  kind export kubeconfig --name "$cluster"
else
  create_cluster
fi
kind load docker-image --name "$cluster" "${images[@]}"
"${PYTHON:-.venv/bin/python}" -m pytest e2e --verbose --durations=0 --durations-min=5 \
  --timeout=900 "$@"
