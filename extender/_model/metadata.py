"""An object of which only the metadata matters, such as a Namespace or a PriorityClass."""

from collections.abc import Mapping

import msgspec

from extender._model.frozen import share_map
from extender._model.wire import ObjectMeta, Wire


class Metadata(msgspec.Struct, frozen=True, gc=False):
    key: str
    uid: str
    resource_version: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]


class _Object(Wire):
    metadata: ObjectMeta


def decode_metadata(data: bytes | msgspec.Raw) -> Metadata:
    meta = msgspec.json.decode(data, type=_Object).metadata
    return Metadata(
        meta.key, meta.uid, meta.resource_version, share_map(meta.labels), meta.shared_annotations()
    )
