"""A ConfigMap."""

import msgspec

from extender._model.wire import Identity, Wire


class ConfigMap(Wire):
    metadata: Identity
    data: dict[str, str] = {}

    @property
    def key(self) -> str:
        return self.metadata.key

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def resource_version(self) -> str:
        return self.metadata.resource_version


def decode_config_map(data: bytes | msgspec.Raw) -> ConfigMap:
    return msgspec.json.decode(data, type=ConfigMap)
