"""A ConfigMap."""

import msgspec

from extender._model.wire import Identified


class ConfigMap(Identified):
    data: dict[str, str] = {}


def decode_config_map(data: bytes | msgspec.Raw) -> ConfigMap:
    return msgspec.json.decode(data, type=ConfigMap)
