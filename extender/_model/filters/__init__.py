"""The one model of kube-scheduler's filters: would it accept this pod on this node?

It knows resources, taints, node affinity, host ports, pod affinity in both directions, hard spread
constraints and bound volumes, as the default profile has them. All else is unknown, and so is
whatever the supported versions of Kubernetes answer differently. It never decides a placement.
"""

from extender._model.filters.answer import Answer
from extender._model.filters.cluster import Cluster
from extender._model.filters.filters import Filters, depends_on_other_pods, wishes_of
from extender._model.filters.node_affinity import (
    HOSTNAME,
    Terms,
    matches_terms,
    required_terms,
    selects,
    suits,
    terms_of,
)
from extender._model.filters.resources import short_of
from extender._model.footprint import REQUIRED

__all__ = [
    "HOSTNAME",
    "REQUIRED",
    "Answer",
    "Cluster",
    "Filters",
    "Terms",
    "depends_on_other_pods",
    "matches_terms",
    "required_terms",
    "selects",
    "short_of",
    "suits",
    "terms_of",
    "wishes_of",
]
