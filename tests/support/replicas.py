"""What replicas share: a policy ConfigMap, its plan and the binder Lease."""

from tests.support.cluster import EXTENDER_RULES
from tests.support.scenes import policy_text

POLICY, PLAN, LEASE = "policy", "policy-plan", "binder"
FOLLOW_PLAN = f"--policy-configmap=default/{POLICY}"
TAKE_LEASE = f"--binder-lease=default/{LEASE}"


def _rule(group, resource, verbs, *names):
    return {"apiGroups": [group], "resources": [resource], "verbs": verbs, "resourceNames": names}


# All that a replica needs with both flags. RBAC cannot limit `create` to a name.
REPLICA_RULES = [
    *EXTENDER_RULES,
    _rule("", "configmaps", ["get", "list", "watch"], POLICY, PLAN),
    _rule("", "configmaps", ["update"], PLAN),
    _rule("", "configmaps", ["create"]),
    _rule("coordination.k8s.io", "leases", ["get", "update"], LEASE),
    _rule("coordination.k8s.io", "leases", ["create"]),
]

# Short, so that a failover takes seconds.
LEADER_ELECTION = {
    "leaderElect": True,
    "resourceNamespace": "default",
    "resourceName": "extender-scheduler",
    "leaseDuration": "5s",
    "renewDeadline": "4s",
    "retryPeriod": "500ms",
}


def create_policy(api, rules):
    data = {"policy.yaml": policy_text(*rules)}
    return api.create({"kind": "ConfigMap", "metadata": {"name": POLICY}, "data": data})


def edit_policy(api, rules):
    return api.patch("ConfigMap", POLICY, {"data": {"policy.yaml": policy_text(*rules)}})
