"""The resources by which pods ask for cards, under the names of HAMi's own settings."""

from typing import Annotated

from msgspec import Meta

from extender import Args, Pod

# An extended resource, which alone kube-scheduler can be told to ignore.
_Name = Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9.-]*/[A-Za-z0-9][A-Za-z0-9._-]*$(?!\n)")]


class Resources(Args):
    resource_count_name: _Name = "nvidia.com/gpu"
    resource_memory_name: _Name = "nvidia.com/gpumem"
    resource_memory_percentage_name: _Name = "nvidia.com/gpumem-percentage"
    resource_core_name: _Name = "nvidia.com/gpucores"
    resource_priority_name: _Name = "nvidia.com/priority"
    memory_factor: Annotated[int, Meta(ge=1, lt=2**31)] = 1  # MiB in one unit of memory
    default_memory: Annotated[int, Meta(ge=0, lt=2**31)] = 0  # MiB; 0 is the whole card
    default_cores: Annotated[int, Meta(ge=0, le=100)] = 0

    def __post_init__(self) -> None:
        names = [self.resource_count_name, *self.shares, self.resource_priority_name]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"{name} is the name of two resources")
            if "kubernetes.io/" in name:
                raise ValueError(f"{name} is not an extended resource")

    @property
    def shares(self) -> tuple[str, str, str]:
        """Those that say how much of each card."""
        return (
            self.resource_memory_name,
            self.resource_memory_percentage_name,
            self.resource_core_name,
        )

    @property
    def unadvertised(self) -> frozenset[str]:
        return frozenset({*self.shares, self.resource_priority_name})

    def are_named_by(self, pod: Pod) -> bool:
        amounts = pod.limits_or_requests
        return self.resource_count_name in amounts or not amounts.keys().isdisjoint(self.shares)
