"""Finds plugin classes in files, modules and entry points, and refuses those that cannot work."""

import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, get_args, get_origin

import msgspec

from extender._framework.args import Args
from extender._framework.feeds import find_feeds
from extender._framework.plugin import Plugin
from extender._telemetry.logs import describe

PluginClass = type[Plugin[Any]]
Registry = Mapping[str, PluginClass]

_SYNCHRONOUS = [
    name
    for name, method in vars(Plugin).items()
    if inspect.isfunction(method) and not inspect.iscoroutinefunction(method)
]


class PluginError(Exception):
    pass


def load_plugins(classes: Iterable[PluginClass], sources: Iterable[str] = ()) -> Registry:
    """The given classes, the entry points of `extender.plugins`, and those of each source."""
    found = [(plugin, f"module {plugin.__module__}") for plugin in classes]
    loaders = {f"entry point {e.value}": e.load for e in entry_points(group="extender.plugins")}
    loaders |= {source: partial(_import, source) for source in sources}
    for origin, load in loaders.items():
        found += [(plugin, origin) for plugin in _plugins_of(origin, load)]
    registry: dict[str, PluginClass] = {}
    origins: dict[str, str] = {}
    for plugin, origin in found:
        name = plugin.__name__
        if registry.setdefault(name, plugin) is not plugin:
            raise PluginError(f"two plugins are named {name}: in {origins[name]} and in {origin}")
        origins[name] = origin
        _check(plugin, origin)
    return registry


def args_type(plugin: PluginClass) -> type[Args]:
    """The X of `Plugin[X]`, wherever it stands among the class's ancestors."""
    for ancestor in plugin.__mro__:
        for base in vars(ancestor).get("__orig_bases__", ()):
            if issubclass(get_origin(base) or object, Plugin):  # not a generic mixin
                for argument in get_args(base):
                    if isinstance(argument, type):
                        return argument
    return Args


def _import(source: str) -> ModuleType:
    if not source.endswith(".py") and "/" not in source:
        return importlib.import_module(source)
    path = Path(source).resolve()
    # Named after its whole path, so that a file such as json.py shadows nothing.
    name = "extender_plugin" + str(path).replace("/", "_").replace(".", "_")
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise ImportError("not a .py file")
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _plugins_of(origin: str, load: Callable[[], object]) -> list[PluginClass]:
    try:
        loaded = load()
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.name == "<module>"]
        place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
        raise PluginError(f"cannot load {origin}: {describe(error)}{place}") from error
    members = vars(loaded).values() if isinstance(loaded, ModuleType) else [loaded]
    plugins = [
        member
        for member in members
        if isinstance(member, type) and issubclass(member, Plugin) and member is not Plugin
        if not member.__name__.startswith("_")
    ]
    if not plugins:
        raise PluginError(f"{origin} has no subclass of extender.Plugin")
    return plugins


def _check(plugin: PluginClass, origin: str) -> None:
    subject = f"plugin {plugin.__name__} in {origin}"
    for method in _SYNCHRONOUS:
        if inspect.iscoroutinefunction(getattr(plugin, method)):
            raise PluginError(
                f"{subject}: {method} is async; make it a plain def, and fetch data with a feed"
            )
    for method in "pre_bind", "undo_pre_bind":
        if not inspect.iscoroutinefunction(getattr(plugin, method)):
            raise PluginError(f"{subject}: {method} must be an async def")
    if not isinstance(inspect.getattr_static(plugin, "keeps"), staticmethod | classmethod):
        raise PluginError(f"{subject}: keeps must be a @staticmethod")
    for name, _ in find_feeds(dict(inspect.getmembers_static(plugin))):
        raise PluginError(f"{subject}: the feed {name} would never run; assign it in __init__")
    if not issubclass(args_type(plugin), Args):
        raise PluginError(f"{subject}: its arguments must be a subclass of extender.Args")
    try:
        msgspec.inspect.type_info(args_type(plugin))
    except (TypeError, NameError) as error:
        raise PluginError(f"{subject}: its arguments cannot be validated: {error}") from error
