"""The built-in plugins, written on the public API and nothing else."""

from typing import Any

from extender import Plugin
from extender._plugins.gpu_share import GPUShare
from extender._plugins.group_cap import GroupCap
from extender._plugins.limits_overcommit import LimitsOvercommit
from extender._plugins.load_aware import LoadAware
from extender._plugins.resource_fit import ResourceFit
from extender._plugins.startup_throttle import StartupThrottle

BUILT_IN: tuple[type[Plugin[Any]], ...] = (
    GPUShare,
    GroupCap,
    LimitsOvercommit,
    LoadAware,
    ResourceFit,
    StartupThrottle,
)
