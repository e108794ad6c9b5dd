from extender._model.affinity import REQUIRED, suits
from tests.support.model import make_node, make_pod


def test_an_empty_term_matches_no_node():
    east = {"matchExpressions": [{"key": "side", "operator": "In", "values": ["east"]}]}
    terms = {"nodeSelectorTerms": [{}, {"matchExpressions": []}, east]}
    pod = make_pod("p", affinity={"nodeAffinity": {REQUIRED: terms}})
    nodes = [make_node(side, labels={"side": side}) for side in ("east", "west")]
    assert [suits(pod, node) for node in nodes] == [True, False]
