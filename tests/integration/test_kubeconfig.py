"""With any kubeconfig and environment, we reach the API server as the user that kubectl does."""

import asyncio
import base64
import json
import os
import ssl
from subprocess import DEVNULL, PIPE
from types import SimpleNamespace

import pytest
import yaml
from yarl import URL

from extender._kube.client import connect
from extender._kube.errors import ApiError
from extender._kube.resource import NODES, PODS, Resource
from extender.sandbox import node
from extender.sandbox._pki import issue
from tests.support.network import Tunnel, project
from tests.support.sandbox import Sandbox
from tests.support.scenes import wait_for_status

pytestmark = pytest.mark.usefixtures("plain_environment")

REVIEWS = Resource("authentication.k8s.io/v1", "selfsubjectreviews")
EXEC = "client.authentication.k8s.io/v1"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """An API server that takes client certificates, and as localhost serves from `mount`."""
    directory = tmp_path_factory.mktemp("site")
    clients = issue(directory, "clients")
    own = issue(directory, "own", issue(directory, "first"))
    project(mount := directory / "mount", cert=own.cert.read_bytes(), key=own.key.read_bytes())
    flags = [
        f"--client-ca-file={clients.cert}",
        f"--tls-sni-cert-key={mount}/cert,{mount}/key:localhost",
    ]
    with Sandbox(api_server_flags=flags) as sandbox:
        anything = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]
        yield SimpleNamespace(
            sandbox=sandbox,
            url=sandbox.api.url,
            port=URL(sandbox.api.url).port,
            ca=sandbox.certificate("unused").ca,
            localhost_ca=own.ca,
            mount=mount,
            carol=issue(directory, "carol", clients),
            alice=sandbox.create_user("alice", anything),
            bob=sandbox.create_user("bob", anything),
        )


@pytest.fixture
def config(site):
    def build(user=None, cluster=(), name="a", **context):
        cluster = {"server": site.url, "certificate-authority": str(site.ca), **dict(cluster)}
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": user or {"token": site.alice}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, **context}}],
            "current-context": name,
        }

    return build


@pytest.fixture
def use(monkeypatch, tmp_path):
    """Sets KUBECONFIG to these documents, each in a directory of its own: 0, 1 and so on."""

    def write(*documents):
        paths = [tmp_path / str(number) / "config" for number in range(len(documents))]
        for path, document in zip(paths, documents, strict=True):
            path.parent.mkdir(exist_ok=True)
            if document is not None:
                text = document if isinstance(document, bytes) else yaml.dump(document).encode()
                path.write_bytes(text)
        monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))

    (tmp_path / "0").mkdir()
    return write


async def kubectl(site, *arguments):
    process = await asyncio.create_subprocess_exec(
        site.sandbox.kubectl, *arguments, "-o=json", stdin=DEVNULL, stdout=PIPE, stderr=PIPE
    )
    output, errors = await process.communicate()
    assert process.returncode == 0, errors
    return json.loads(output)


async def our_user():
    async with connect(None) as client:
        return json.loads(await client.create(REVIEWS, "", {}, timeout=60))["status"]["userInfo"]


async def agreed_name(site):
    user = (await kubectl(site, "auth", "whoami"))["status"]["userInfo"]
    assert await our_user() == user
    return user["username"].rpartition(":")[2]


def inline(path):
    return base64.b64encode(path.read_bytes()).decode()


def plugin(path, **status):
    """Writes an exec plugin, which leaves its input beside itself."""
    answer = json.dumps({"apiVersion": EXEC, "kind": "ExecCredential", "status": status})
    path.write_text('#!/bin/sh\nprintf %s "$KUBERNETES_EXEC_INFO" >>"$0.log"\nprintf %s "$ANSWER"')
    path.chmod(0o755)
    environment = [{"name": "ANSWER", "value": answer}]
    common = {"apiVersion": EXEC, "interactiveMode": "Never", "args": None}
    return {"command": f"./{path.name}", "env": environment, **common}


async def test_of_merged_files_the_first_to_give_a_value_wins(site, config, use):
    alice, bob = config(), config({"token": site.bob}, name="b")
    use(alice, bob)
    assert await agreed_name(site) == "alice"
    use(b"", None, alice | {"current-context": ""}, bob)
    assert await agreed_name(site) == "bob"
    use({"users": config({"token": site.bob})["users"], "clusters": None}, alice)
    assert await agreed_name(site) == "bob"


async def test_relative_paths_start_at_the_file_that_holds_them(site, config, use, tmp_path):
    whole = config({"tokenFile": "token"}, {"certificate-authority": "../1/ca"})
    use({"users": whole.pop("users")}, whole)
    (tmp_path / "0/token").write_text(f"{site.bob}\r\n")
    (tmp_path / "1/ca").write_bytes("# Zoë's\n".encode() + site.ca.read_bytes())
    assert await agreed_name(site) == "bob"


async def test_a_file_reads_the_same_however_it_was_saved(site, config, use):
    text = yaml.dump(config(name="NAME")).replace("NAME", "2024-01-31")
    for data in (
        f"# mine\n---\n{text}---\n".replace("\n", "\r\n").encode("utf-8-sig"),
        text.encode("utf-16"),
        json.dumps(config(), indent="\t").encode(),
    ):
        use(data)
        assert await agreed_name(site) == "alice"


async def test_a_users_credentials_rank_as_for_kubectl(site, config, use, tmp_path):
    (tmp_path / "0/token").write_text(site.bob)
    files = {"client-certificate": str(site.carol.cert), "client-key": str(site.carol.key)}
    data = {f"{name}-data": inline(tmp_path / path) for name, path in files.items()}
    as_bob = plugin(tmp_path / "0/bob", token=site.bob)
    as_carol = plugin(
        tmp_path / "0/carol",
        clientCertificateData=site.carol.cert.read_text(),
        clientKeyData=site.carol.key.read_text(),
    )
    oidc = {"client-id": "a", "idp-issuer-url": site.url, "id-token": site.bob}
    for user, name in (
        (files, "carol"),
        (data, "carol"),
        ({"token": site.alice, "tokenFile": "token"}, "bob"),
        ({"token": site.alice, "tokenFile": "absent"}, "alice"),
        ({"exec": as_bob}, "bob"),
        ({"exec": as_carol}, "carol"),
        ({"exec": as_bob, "token": site.alice}, "alice"),
        ({"exec": as_bob, **files}, "carol"),
        ({"auth-provider": {"name": "oidc", "config": oidc}}, "bob"),
    ):
        use(config(user))
        assert await agreed_name(site) == name, list(user)


async def test_an_exec_plugin_is_told_what_kubectl_tells_it(site, config, use, tmp_path):
    command = plugin(tmp_path / "0/login", token=site.bob) | {"provideClusterInfo": True}
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}
    use(config({"exec": command}, {"extensions": [extension]}))
    assert await agreed_name(site) == "bob"
    told = (tmp_path / "0/login.log").read_text()
    by_kubectl, end = json.JSONDecoder().raw_decode(told)
    assert json.loads(told[end:]) == by_kubectl


async def test_another_users_unfinished_exec_plugin_does_no_harm(site, config, use):
    others = {"command": "login"}, {"apiVersion": EXEC}
    use(config(), *(config({"exec": each}, name=f"b{n}") for n, each in enumerate(others)))
    assert await agreed_name(site) == "alice"


async def test_impersonation(site, config, use):
    extra = {"example.com/Team": ["a", "b"]}
    dave = {"as": "dave", "as-uid": "7", "as-groups": ["dev", "ops"], "as-user-extra": extra}
    use(config({"token": site.alice, **dave}))
    assert await agreed_name(site) == "dave"


async def test_the_clusters_tls_settings(site, config, use):
    for cluster in (
        {"certificate-authority": None, "certificate-authority-data": inline(site.ca)},
        {"certificate-authority": None, "insecure-skip-tls-verify": True},
        {"certificate-authority": str(site.localhost_ca), "tls-server-name": "localhost"},
        {"server": f"{site.url}/"},
    ):
        use(config(cluster=cluster))
        assert await agreed_name(site) == "alice", cluster


@pytest.mark.parametrize(("scheme", "path"), [("", ""), ("http://", "/k8s/a")])
async def test_a_plain_http_server_is_sent_no_token(site, config, use, scheme, path):
    as_bob = site.sandbox.write_kubeconfig(user=site.bob)
    flags = "--port=0", f"--api-prefix={path}/", f"--kubeconfig={as_bob}"
    front = site.sandbox.start_process("kubectl-proxy", [site.sandbox.kubectl, "proxy", *flags])
    front.wait_for_log("Starting to serve on")
    use(config(cluster={"server": f"{scheme}{front.log.split()[-1]}{path}"}))
    assert await agreed_name(site) == "bob"  # alice's token would have won, had it been sent
    front.kill()


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
async def test_proxy_url(site, config, use, scheme, monkeypatch):
    tls = None
    if scheme == "https":
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(site.mount / "cert", site.mount / "key")
    monkeypatch.setenv("NO_PROXY", "*")
    async with Tunnel(site.port, tls) as tunnel:
        cluster = {
            "proxy-url": f"{scheme}://{tunnel.address}",
            "tls-server-name": "localhost",
            "certificate-authority": str(site.localhost_ca),
        }
        use(config(cluster=cluster))
        await our_user()
        assert (tunnel.protocols, tunnel.hosts) == ([scheme], ["127.0.0.1"])
        assert await agreed_name(site) == "alice"


@pytest.mark.parametrize(
    ("host", "no_proxy", "proxied"),
    [
        ("127.0.0.1", "127.0.0.0/8", False),
        ("127.0.0.1", "", False),
        ("0.0.0.0", "", True),  # this machine too, but Go does not count it as loopback
        ("0.0.0.0", "a.test, 0.0.0.0/8", False),
    ],
)
async def test_proxy_variables(site, config, use, monkeypatch, host, no_proxy, proxied):
    use(config(cluster={"server": f"https://{host}:{site.port}", "tls-server-name": "127.0.0.1"}))
    async with Tunnel(site.port) as tunnel:
        monkeypatch.setenv("HTTPS_PROXY", tunnel.address)
        monkeypatch.setenv("NO_PROXY", no_proxy)
        for ask in kubectl(site, "auth", "whoami"), our_user():
            tunnel.hosts.clear()
            await ask
            assert bool(tunnel.hosts) == proxied


async def test_a_kubeconfig_wins_over_the_pods_service_account(site, config, use, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(site.port))
    use(config(namespace="shop", extensions=[{"name": "minikube", "extension": {"a": 1}}]))
    assert await agreed_name(site) == "alice"
    async with connect(None) as client:
        assert client.namespace == "shop"


async def test_the_client_knows_the_version_and_the_rights_that_it_lacks(site, config, use):
    use(config({"token": site.sandbox.create_user("erin", [])}))
    async with connect(None) as client:
        assert await client.version() == site.sandbox.version
        assert client.namespace == "default"
        for call in client.list(NODES, "", {}), client.get(PODS, "default", "absent"):
            with pytest.raises(ApiError):
                await call
        assert client.missing_rights == [("get", "pods"), ("list", "nodes")]

        rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "create"]}]
        site.sandbox.api.patch("ClusterRole", "erin", {"rules": rules})
        async with asyncio.timeout(60):
            while ("get", "pods") in client.missing_rights:
                await asyncio.gather(client.get(PODS, "default", "absent"), return_exceptions=True)
        spec = {"priorityClassName": "absent", "containers": [{"name": "a", "image": "a"}]}
        with pytest.raises(ApiError, match="403"):  # by admission, not by RBAC
            await client.create(PODS, "default", {"metadata": {"name": "a"}, "spec": spec})
        assert client.missing_rights == [("list", "nodes")]


def test_the_extender_reconnects_after_the_clusters_authority_is_replaced(site, config, tmp_path):
    project(tmp_path, ca=site.localhost_ca.read_bytes())
    cluster = {"tls-server-name": "localhost", "certificate-authority": "ca"}
    (path := tmp_path / "config").write_text(yaml.dump(config(cluster=cluster)))
    extender = site.sandbox.start_extender(kubeconfig=path)

    own = issue(tmp_path, "own", issue(tmp_path, "second"))
    project(site.mount, cert=own.cert.read_bytes(), key=own.key.read_bytes())
    site.localhost_ca = own.ca
    site.sandbox.restart_api_server()
    extender.wait_for_log("CERTIFICATE_VERIFY_FAILED")
    project(tmp_path, ca=own.ca.read_bytes())

    site.sandbox.api.create(node("a"))
    wait_for_status(extender, nodes=1, ready=True)
