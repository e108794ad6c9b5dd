"""The few fields that are read from the API server's JSON. The decoder skips all others."""

from collections.abc import Collection
from datetime import datetime

import msgspec

from extender._model.frozen import FrozenMap, share, share_map

# What decoding raises for JSON that is malformed, mistyped or nested too deeply.
DECODE_ERRORS = (ValueError, RecursionError)

Quantities = dict[str, str | int | float | None]

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class Wire(msgspec.Struct, rename="camel", gc=False):
    pass


class OwnerReference(Wire):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


class Identity(Wire):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class IdentityWithGeneration(Identity):
    generation: int = 0


class ObjectMeta(Identity):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    owner_references: tuple[OwnerReference, ...] | None = None
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None

    def shared_annotations(self, unique: Collection[str] = ()) -> FrozenMap[str]:
        """The values of the `unique` keys never come twice, so they would only fill the caches."""
        if notes := self.annotations:
            notes.pop(LAST_APPLIED, None)  # a second copy of the whole object
            if not notes.keys().isdisjoint(unique):
                return FrozenMap(
                    (share(k), v if k in unique else share(v)) for k, v in notes.items()
                )
        return share_map(notes)


class Identified(Wire):
    """Any object, with what an informer reads of it."""

    metadata: Identity

    @property
    def key(self) -> str:
        return self.metadata.key

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def resource_version(self) -> str:
        return self.metadata.resource_version


_identified = msgspec.json.Decoder(Identified)


def decode_identity(data: bytes | msgspec.Raw) -> Identity:
    return _identified.decode(data).metadata
