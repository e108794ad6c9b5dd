"""A Kubernetes scheduler extender. These names are the API that plugins are written on."""

from extender._framework.args import Args, Duration, Quantity
from extender._framework.feeds import PolledFeed, WatchFeed
from extender._framework.labels import label_key_mistake
from extender._framework.plugin import Gauge, Plugin
from extender._model.node import Node
from extender._model.pod import Owner, Pod
from extender._model.quantity import format_amount, parse_quantity
from extender._model.spec import Container, PodSpec, Port
from extender._model.taints import Taint, Toleration

__all__ = [
    "Args",
    "Container",
    "Duration",
    "Gauge",
    "Node",
    "Owner",
    "Plugin",
    "Pod",
    "PodSpec",
    "PolledFeed",
    "Port",
    "Quantity",
    "Taint",
    "Toleration",
    "WatchFeed",
    "format_amount",
    "label_key_mistake",
    "parse_quantity",
]
