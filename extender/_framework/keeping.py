"""Which fields of its spec a placed pod keeps: only those that a loaded plugin asks for."""

from collections.abc import Collection, Iterable

from extender._framework.plugin import overrides
from extender._framework.registry import PluginClass
from extender._model.pod import Pod
from extender._model.spec import FIELDS


class KeptFields:
    def __init__(self, plugins: Iterable[PluginClass]) -> None:
        self._plugins: set[PluginClass] = set()
        self.add(plugins)

    def add(self, plugins: Iterable[PluginClass]) -> None:
        self._plugins |= {plugin for plugin in plugins if overrides(plugin, "keeps")}

    def __call__(self, pod: Pod) -> Collection[str]:
        fields: set[str] = set()
        for plugin in self._plugins:
            try:
                fields.update(plugin.keeps(pod))
            except (Exception, SystemExit):  # too much costs memory; too little would fail a rule
                return FIELDS
        return fields and fields.intersection(FIELDS)
