"""A running `extender serve`."""

from typing import Any, Self
from urllib.parse import quote

import msgspec

from extender.sandbox._errors import SandboxError
from extender.sandbox._process import Server


class Extender(Server):
    def wait_listening(self, timeout: float = 60) -> Self:
        """Wait until it answers, whether or not its gate is open."""
        self._wait_until(lambda: self._answers("/livez"), "an answer", timeout)
        return self

    def status(self, *, pods: bool = False) -> Any:
        return self.call("/status?pods=true" if pods else "/status")

    def explain(self, pod: str, namespace: str = "default") -> Any:
        return self.call(f"/explain/{quote(namespace, safe='')}/{quote(pod, safe='')}")

    def call(self, path: str, args: object = None) -> Any:
        """POST `args` as JSON, or GET without them. Any status but 200 is raised."""
        body = None if args is None else msgspec.json.encode(args)
        response = self.request("GET" if body is None else "POST", path, body)
        if response.status != 200:
            text = response.data.decode(errors="replace")
            raise SandboxError(f"{path} answered {response.status}: {text}")
        return msgspec.json.decode(response.data)
