"""What a cluster uses of HAMi that GPUShare lacks, and the rule that matches HAMi's settings."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from extender._plugins.gpu_share import hami
from extender._plugins.gpu_share.resources import Resources

Manifest = Mapping[str, Any]

_OTHER_REGISTER = re.compile(r"hami\.io/node-(?!nvidia-)(.+-register|register-.+)")
_OTHER_LEDGER = re.compile(r"hami\.io/(?!vgpu-).+-allocated")


class Gap(NamedTuple):
    feature: str
    advice: str


_OTHER_VENDOR = Gap("other vendors' devices", "keep HAMi's scheduler for their nodes and pods")
_MIG = Gap("dynamic MIG", "such cards take no pod; keep HAMi's scheduler for their nodes")
_UNREAD = Gap("a register that cannot be read", "the node's cards would take no pod")
_NAME = Gap("an unknown name for the count", "set resourceCountName to what the node lists")
_PRIVILEGED = Gap("refusal of privileged GPU pods", "enforce Pod Security's baseline level")
_PRIORITY = Gap("task priority", "set the variable CUDA_TASK_PRIORITY in the container")
_WEIGHTS = Gap("hami.io/device-scoring-weights", "it is ignored")
_BOTH = Gap("memory beside a percentage", "the container gets the lesser; name only one")
_CARD_POLICY = Gap("a default card policy", f"cards are packed unless a pod has {hami.CARD_POLICY}")
_SELECTOR = Gap("--node-label-selector", "write it as the rule's match.nodeSelector")
# By the setting: the values that change nothing, and what to do about any other.
_SETTINGS: dict[str, tuple[tuple[object, ...], str]] = {
    "runtimeClassName": (("",), "write it in the GPU pods"),
    "overwriteEnv": ((False,), "set NVIDIA_VISIBLE_DEVICES=none in containers without a GPU"),
    "gpuCorePolicy": (("", "default"), "set GPU_CORE_UTILIZATION_POLICY in the containers"),
    "defaultGPUNum": ((1,), "write the count in the containers"),
}


class Survey:
    """Show it the settings first, as they name the resources."""

    def __init__(self) -> None:
        self.gaps: defaultdict[Gap, list[str]] = defaultdict(list)  # with the objects that use each
        self.args: dict[str, Any] = {}  # those that differ from the defaults
        self.pods = self.nodes = 0  # that use HAMi for NVIDIA cards
        self._resources = Resources()

    def add_settings(self, where: str, nvidia: Manifest) -> None:
        """The section `nvidia` of device-config.yaml. Raises ValueError for a bad value."""
        defaults = msgspec.to_builtins(Resources())
        self.args |= {k: nvidia[k] for k, v in defaults.items() if (nvidia.get(k) or v) != v}
        known = {key: value for key, value in self.args.items() if key in defaults}
        self._resources = msgspec.convert(known, Resources)
        for setting, (harmless, advice) in _SETTINGS.items():
            if nvidia.get(setting) not in (None, *harmless):
                self.gaps[Gap(f"the setting {setting}", advice)].append(where)

    def add_scheduler(self, deployment: Manifest) -> None:
        containers = deployment["spec"]["template"]["spec"]["containers"]
        words = (word for c in containers for key in ("command", "args") for word in c.get(key, ()))
        flags = dict(word.partition("=")[::2] for word in words)
        if flags.get("--node-scheduler-policy") == "spread":
            self.args["strategy"] = "spread"
        ours = self.args.get("strategy", "binpack")
        if flags.get("--gpu-scheduler-policy", "spread") != ours:
            self.gaps[_CARD_POLICY].append(key_of(deployment))
        if flags.get("--node-label-selector"):
            self.gaps[_SELECTOR].append(key_of(deployment))

    def add_node(self, node: Manifest) -> None:
        for gap in self._gaps_of_node(node):
            self.gaps[gap].append(key_of(node))

    def add_pod(self, pod: Manifest) -> None:
        for gap in dict.fromkeys(self._gaps_of_pod(pod)):
            self.gaps[gap].append(key_of(pod))

    def _gaps_of_node(self, node: Manifest) -> Iterator[Gap]:
        notes = node["metadata"].get("annotations", {})
        if any(map(_OTHER_REGISTER.fullmatch, notes)):
            yield _OTHER_VENDOR
        if hami.REGISTER in notes:
            self.nodes += 1
            if self._resources.resource_count_name not in node["status"].get("allocatable", {}):
                yield _NAME
            try:
                if any(each.mode == "mig" for each in hami.parse_register(notes[hami.REGISTER])):
                    yield _MIG
            except ValueError:
                yield _UNREAD

    def _gaps_of_pod(self, pod: Manifest) -> Iterator[Gap]:
        notes, names = pod["metadata"].get("annotations", {}), self._resources
        if any(map(_OTHER_LEDGER.fullmatch, notes)):
            yield _OTHER_VENDOR
        containers = *pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]
        limits = [each.get("resources", {}).get("limits", {}).keys() for each in containers]
        if not any(each & {names.resource_count_name, *names.shares} for each in limits):
            return
        self.pods += 1
        if any(each.get("securityContext", {}).get("privileged") for each in containers):
            yield _PRIVILEGED
        if notes.get("nvidia.com/vgpu-mode", "").strip() == "mig":
            yield _MIG
        if _WEIGHTS.feature in notes:
            yield _WEIGHTS
        for named in limits:
            if names.resource_priority_name in named:
                yield _PRIORITY
            if named >= {names.resource_memory_name, names.resource_memory_percentage_name}:
                yield _BOTH


def key_of(manifest: Manifest) -> str:
    metadata = manifest["metadata"]
    return "/".join(filter(None, (metadata.get("namespace"), metadata["name"])))
