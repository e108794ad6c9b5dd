from extender import Args, Node, Plugin, Pod


class Veto(Plugin[Args]):
    def filter(self, pod: Pod, node: Node) -> str | None:
        return "vetoed" if "veto" in pod.annotations else None
