"""The extender's credentials for the API server, and who may call the extender."""

import json
import ssl

import pytest
import urllib3

from extender.sandbox import node, pod, wait_until
from extender.sandbox._pki import issue
from tests.support.cluster import EXTENDER_RULES
from tests.support.scenes import wait_for_status


def rules_without(resource):
    return [
        rule | {"resources": [name for name in rule["resources"] if name != resource]}
        for rule in EXTENDER_RULES
    ]


def test_forbidden_list_names_the_verb_and_resource_and_recovers(sandbox, api, serve):
    token = sandbox.create_user("no-nodes", rules_without("nodes"))
    extender = serve(kubeconfig=sandbox.write_kubeconfig(user=token), wait=False)

    extender.wait_for_log('"Failed to list"', "RBAC verb 'list'", "resource 'nodes'")
    assert "RBAC verb 'list'" in extender.request("GET", "/readyz").data.decode()

    api.patch("ClusterRole", "no-nodes", {"rules": EXTENDER_RULES})
    assert extender.wait_ready().status()["ready"]


def test_forbidden_binding_names_the_verb_and_resource(sandbox, api, serve):
    token = sandbox.create_user("no-binding", rules_without("pods/binding"))
    api.create(node("a"))
    extender = serve(kubeconfig=sandbox.write_kubeconfig(user=token))

    error = extender.bind(api.create(pod("web")), "a")

    assert "RBAC verb 'create'" in error
    assert "resource 'pods/binding'" in error
    wait_for_status(extender, reservations=0)


def test_exec_credentials_are_fetched_again_when_rejected(sandbox, api, proxy, serve, tmp_path):
    credential = tmp_path / "credential.json"
    version = "client.authentication.k8s.io/v1beta1"

    def rotate_to(user):
        token = sandbox.create_user(user, EXTENDER_RULES)
        status = {"token": token, "expirationTimestamp": "2999-01-01T00:00:00Z"}
        body = {"apiVersion": version, "kind": "ExecCredential", "status": status}
        credential.write_text(json.dumps(body))
        return f"Bearer {token}"

    old = rotate_to("exec-old")
    command = {"apiVersion": version, "command": "cat", "args": [str(credential)]}
    extender = serve(kubeconfig=proxy.kubeconfig({"exec": command}))
    assert {request.authorization for request in proxy.requests()} == {old}

    new = rotate_to("exec-new")
    proxy.fail("*", "*", 401, when=lambda request: request.authorization == old)
    wait_until(lambda: proxy.watching("nodes"))
    proxy.cut_watches()
    api.create(node("a"))

    wait_for_status(extender, nodes=1)
    wait_until(lambda: proxy.requests("watch", "nodes")[-1].authorization == new)


def test_kube_scheduler_is_admitted_by_its_client_certificate(sandbox, api, serve):
    api.create(node("a"))
    extender = serve(mutual_tls=True)
    client = sandbox.certificate("kube-scheduler")
    tls = {"caFile": str(client.ca), "certFile": str(client.cert), "keyFile": str(client.key)}
    sandbox.start_scheduler(extender, extender_config={"enableHTTPS": True, "tlsConfig": tls})

    api.create(pod("web"))

    extender.wait_for_log('"Bound pod"', "default/web")
    assert api.node_of("web") == "a"


def test_client_without_a_trusted_certificate_cannot_bind(sandbox, api, serve, tmp_path):
    api.create(node("a"))
    web = api.create(pod("web"))
    extender = serve(mutual_tls=True)
    args = {"PodName": "web", "PodNamespace": "default", "PodUID": web["metadata"]["uid"]}
    stranger = issue(tmp_path, "stranger", issue(tmp_path, "other-ca"))

    for certificate in (None, stranger):
        tls = ssl.create_default_context(cafile=sandbox.certificate("unused").ca)
        if certificate:
            tls.load_cert_chain(certificate.cert, certificate.key)
        client = urllib3.PoolManager(ssl_context=tls, retries=False)
        with pytest.raises(urllib3.exceptions.HTTPError):
            client.request("POST", f"{extender.url}/bind", json=args | {"Node": "a"})

    assert api.node_of("web") is None
    assert extender.bind(web, "a") is None


def test_listening_beyond_loopback_needs_mutual_tls_or_insecure(sandbox):
    client = sandbox.certificate("server")
    one_way_tls = ["--tls-cert", client.cert, "--tls-key", client.key]

    for flags in ([], one_way_tls):
        extender = sandbox.start_extender("--listen=0.0.0.0:0", *flags, wait=False)
        assert extender.wait() != 0
        assert "--client-ca" in extender.log
        assert "Listening" not in extender.log
        assert "Traceback" not in extender.log
        assert flags or "--insecure" in extender.log
