"""An extender that does nothing, on the libraries that ours uses."""

import sys

import msgspec
import uvloop
from aiohttp import web


class Args(msgspec.Struct, rename="pascal"):
    node_names: list[str]


class HostPriority(msgspec.Struct, rename="pascal", gc=False):
    host: str
    score: int


def reply(answer):
    return web.Response(body=msgspec.json.encode(answer), content_type="application/json")


async def filter_nodes(request):
    return reply(msgspec.json.decode(await request.read(), type=Args))


async def prioritize(request):
    args = msgspec.json.decode(await request.read(), type=Args)
    return reply([HostPriority(name, 5) for name in args.node_names])


app = web.Application()
app.add_routes([web.post("/filter", filter_nodes), web.post("/prioritize", prioritize)])
web.run_app(
    app,
    host="127.0.0.1",
    port=int(sys.argv[1]),
    access_log=None,
    loop=uvloop.new_event_loop(),
    print=lambda _: print("listening", flush=True),
)
