"""Anyone can name a DaemonSet as a pod's owner, so only one that exists makes the pod exempt."""

from extender.sandbox import node, wait_until
from tests.support.cluster import EXTENDER_RULES
from tests.support.scenes import ONE_PER_NODE, REFUSED, broker, placements, wait_for_refusal


def daemon_set(name):
    template = broker("")
    template = {"metadata": {"labels": template["metadata"]["labels"]}, "spec": template["spec"]}
    spec = {"selector": {"matchLabels": {"role": "broker"}}, "template": template}
    return {"kind": "DaemonSet", "metadata": {"name": name}, "spec": spec}


def owned(name, owner, uid, **options):
    manifest = broker(name, **options)
    reference = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": owner, "uid": uid}
    manifest["metadata"]["ownerReferences"] = [reference | {"controller": True}]
    return manifest


def test_only_the_pod_of_a_daemon_set_that_exists_is_exempt(sandbox, api, proxy, serve):
    occupant = owned("occupant", "other", "other", node="a")
    api.create_all([node("a"), occupant, {"kind": "Namespace", "metadata": {"name": "tenant"}}])
    sandbox.start_scheduler(extender := serve(policy=ONE_PER_NODE))
    api.create(owned("impostor", "ghost", "ghost"))
    wait_for_refusal(api, "impostor")

    try:
        with proxy.hold_events("daemonsets"):  # its pod is seen first, and must be woken
            uid = api.create(daemon_set("agent"))["metadata"]["uid"]
            api.create(owned("real", "agent", uid))
            wait_for_refusal(api, "real")
        wait_until(lambda: api.node_of("real"), timeout=60)

        wrong_uid = owned("stale", "agent", "another", scheduler="none")
        wrong_namespace = owned("foreign", "agent", uid, namespace="tenant", scheduler="none")
        for each in wrong_uid, wrong_namespace:
            assert extender.bind(api.create(each), "a").startswith(REFUSED)
        assert placements(api).keys() == {"occupant", "real"}
    finally:
        api.delete_all("DaemonSet", "default")


def test_without_the_right_to_daemon_sets_their_pods_stay_exempt(sandbox, api, proxy, serve):
    api.create_all([node("a"), broker("occupant", "a")])
    rights = [each for each in EXTENDER_RULES if each["resources"] != ["daemonsets"]]
    kubeconfig = proxy.kubeconfig(sandbox.create_user("no-daemon-sets", rights))
    extender = serve(policy=ONE_PER_NODE, kubeconfig=kubeconfig)

    assert extender.bind(api.create(owned("agent", "agent", "uid")), "a") is None
    assert {"verb": "list", "resource": "daemonsets.apps"} in extender.status()["missingRights"]
