#!/bin/sh
# Prints kube-extender.yaml: the chart with its default values. It asks for scores, as its policy
# is edited in place.
set -eu
rendered=$(helm template kube-extender "$(dirname "$0")/chart" --namespace kube-extender \
  --kube-version v1.34.3 --set image.repository=kube-extender --no-hooks \
  --set scheduler.skipScores=false)
echo "# Rendered from the chart by \`make manifests\`. Do not edit."
# Helm 3 and 4 differ in the blank lines between documents.
printf '%s\n' "$rendered" | sed '/^$/d'
