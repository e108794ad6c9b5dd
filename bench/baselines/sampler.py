"""As a --plugin, this counts which part of the extender is running at each tick of CPU time."""

import json
import signal
from collections import Counter

from extender import Plugin

# The innermost frame that is in one of these places decides.
PARTS = {
    "the plugins' own code": ["extender/_plugins"],
    "the engine around them": ["extender/_engine"],
    "decoding and encoding JSON": ["extender/_model/", "_server/protocol"],
    "the informers and the cache": ["extender/_informer", "extender/_cache"],
    "the gate, holds and binding": ["extender/_scheduling", "extender/_app"],
    "logs and metrics": ["structlog", "prometheus_client", "extender/_telemetry"],
    "the API client": ["aiohttp/client", "aiohttp/connector", "kubernetes_asyncio", "/_kube/"],
}
ticks = Counter()


def part_of(frame):
    while frame is not None:
        for part, places in PARTS.items():
            if any(place in frame.f_code.co_filename for place in places):
                return part
        frame = frame.f_back
    return "the HTTP server, the event loop and sockets"


class Sampler(Plugin):
    """No rule names it, but a --plugin file must have one."""


signal.signal(signal.SIGUSR1, lambda number, frame: ticks.clear())
signal.signal(signal.SIGUSR2, lambda number, frame: print("Ticks", json.dumps(ticks), flush=True))
signal.signal(signal.SIGPROF, lambda number, frame: ticks.update([part_of(frame)]))
signal.setitimer(signal.ITIMER_PROF, 0.003, 0.003)
