"""The client against a small HTTPS server that answers with who is calling.

tests/integration/test_kubeconfig.py compares it with kubectl, on the real API server.
"""

import asyncio
import base64
import contextlib
import json
import ssl
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from structlog.testing import capture_logs
from yarl import URL

from extender._kube import credentials, kubeconfig
from extender._kube.client import connect
from extender._kube.credentials import CredentialsError
from extender._kube.errors import ApiError
from extender._kube.proxies import proxy_from_environment
from extender._kube.resource import BINDINGS, LEASES, PODS
from extender._server.listener import Address, listening, mutual_tls
from extender.sandbox._pki import issue
from tests.support.network import project

EXEC = "client.authentication.k8s.io/v1"


@pytest.fixture(autouse=True)
def quick_polls(plain_environment, monkeypatch):
    monkeypatch.setattr(credentials, "_POLL_INTERVAL", 0.01)


@pytest.fixture
def logs():
    with capture_logs() as entries:
        yield entries


@pytest.fixture
def polled(monkeypatch):
    """Waits until the files have been read often enough for any change to have been taken."""
    select = Mock(wraps=credentials.select)
    monkeypatch.setattr(credentials, "select", select)

    async def wait():
        select.reset_mock()
        await until(lambda: select.call_count >= 3)

    return wait


class Server:
    """Serves with the extender's own listener, from the files in `mount`."""

    def __init__(self, directory):
        self.directory = directory
        self.mount = directory / "server"
        self.authority = issue(directory, "ca")
        self.alice = issue(directory, "alice", self.authority)
        self.waiting = 0
        self.release = asyncio.Event()
        self.serve(issue(directory, "localhost", self.authority))

    def serve(self, own, clients=None):
        clients = (clients or self.authority).cert.read_bytes()
        project(self.mount, cert=own.cert.read_bytes(), key=own.key.read_bytes(), ca=clients)

    def kubeconfig(self, cluster=(), **user):
        cluster = {"server": self.url, "certificate-authority": "ca.crt", **dict(cluster)}
        if "exec" not in user:
            user = {"client-certificate": "alice.crt", "client-key": "alice.key", **user}
        config = {
            "clusters": [{"name": "a", "cluster": cluster}],
            "users": [{"name": "a", "user": user}],
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "current-context": "a",
        }
        (path := self.directory / "kubeconfig").write_text(json.dumps(config))
        return path

    async def answer(self, request):
        peer = request.transport.get_extra_info("peercert")
        if request.path.endswith("/binding"):
            self.waiting += 1
            await self.release.wait()
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        return web.Response(text=token or peer["subject"][0][0][1])


@pytest.fixture
async def server(tmp_path, unused_tcp_port):
    server = Server(tmp_path)
    server.url = f"https://127.0.0.1:{unused_tcp_port}"
    server.tls = mutual_tls(server.mount / "cert", server.mount / "key", server.mount / "ca")
    routes = [web.route("*", "/{path:.*}", server.answer)]
    async with listening("test", Address("127.0.0.1", unused_tcp_port), routes, server.tls):
        yield server


async def caller(client):
    return (await client.list(PODS, "default", {})).decode()


async def new_caller(path):
    async with connect(path) as client:
        return await caller(client)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


async def becomes(client, name):
    async with asyncio.timeout(60):
        while True:
            with contextlib.suppress(ApiError):
                if await caller(client) == name:
                    return
            await asyncio.sleep(0.01)


def complained(logs, text):
    return any(text in entry.get("err", "") for entry in logs)


def reissue(certificate, issuer, *extensions):
    """Sign it again with no other extensions than these, as older tools did."""
    old = x509.load_pem_x509_certificate(certificate.cert.read_bytes())
    builder = x509.CertificateBuilder(
        old.issuer, old.subject, old.public_key(), old.serial_number
    ).not_valid_before(old.not_valid_before_utc)
    builder = builder.not_valid_after(old.not_valid_after_utc)
    builder = builder.add_extension(
        old.extensions.get_extension_for_class(x509.SubjectAlternativeName).value, False
    )
    for extension in extensions:
        builder = builder.add_extension(extension, False)
    key = serialization.load_pem_private_key(issuer.key.read_bytes(), None)
    signed = builder.sign(key, hashes.SHA256())
    certificate.cert.write_bytes(signed.public_bytes(serialization.Encoding.PEM))


async def test_an_authority_without_key_identifiers_is_trusted(server, tmp_path):
    old = issue(tmp_path, "old")
    own = issue(tmp_path, "own", old)
    reissue(old, old, x509.BasicConstraints(ca=True, path_length=None))
    reissue(own, old)
    server.serve(own)
    assert await new_caller(server.kubeconfig({"certificate-authority": "old.crt"})) == "alice"


async def test_an_intermediate_authority_is_trusted_without_its_root(server, tmp_path):
    root = issue(tmp_path, "root")
    middle = issue(tmp_path, "middle", root)
    reissue(middle, root, x509.BasicConstraints(ca=True, path_length=None))
    server.serve(issue(tmp_path, "own", middle), clients=middle)
    issue(tmp_path, "alice", middle)
    assert await new_caller(server.kubeconfig({"certificate-authority": "middle.crt"})) == "alice"


async def test_a_server_of_another_authority_or_name_is_refused(server, tmp_path):
    issue(tmp_path, "other")
    for cluster in {"certificate-authority": "other.crt"}, {"tls-server-name": "other.test"}:
        with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
            await new_caller(server.kubeconfig(cluster))


async def test_the_service_accounts_token_and_authority_are_rotated(server, tmp_path, monkeypatch):
    def mount(token, authority):
        files = {"ca.crt": authority.cert.read_bytes(), "token": token, "namespace": b"ops"}
        project(tmp_path / "account", **files)

    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path / "account")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(URL(server.url).port))
    server.tls._current.verify_mode = ssl.CERT_NONE
    mount(b"first", issue(tmp_path, "other"))
    async with connect(None) as client:
        assert client.namespace == "ops"
        with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
            await caller(client)
        mount(b"second\n", server.authority)
        await becomes(client, "second")

    monkeypatch.setenv("KUBECONFIG", str(server.kubeconfig(token="preferred")))
    assert await new_caller(None) == "preferred"


async def test_a_half_written_file_leaves_the_last_good_credentials(server, tmp_path, logs, polled):
    bob = issue(tmp_path, "bob", server.authority)
    path = server.kubeconfig()
    async with connect(path) as client:
        for file in server.authority.cert, server.alice.cert, server.alice.key, path:
            whole = file.read_bytes()
            for broken in whole[: len(whole) // 2], b"", None:
                logs.clear()
                file.unlink() if broken is None else file.write_bytes(broken)
                await polled()
                assert await caller(client) == "alice"
            file.write_bytes(whole)

        server.alice.cert.write_bytes(bob.cert.read_bytes())
        await until(lambda: complained(logs, "are not a PEM certificate and its key"))
        assert await caller(client) == "alice"
        server.alice.key.write_bytes(bob.key.read_bytes())
        await becomes(client, "bob")


async def test_an_emptied_token_file_leaves_the_last_token(server, tmp_path, logs):
    (token := tmp_path / "token").write_text("first")
    async with connect(server.kubeconfig(tokenFile="token")) as client:
        token.write_text("")
        await until(lambda: complained(logs, "token is empty"))
        assert await caller(client) == "first"
        token.write_text("second")
        await becomes(client, "second")


async def test_a_token_stands_in_only_until_its_file_is_read(server, tmp_path, polled):
    async with connect(server.kubeconfig(token="inline", tokenFile="token")) as client:
        assert await caller(client) == "inline"
        (token := tmp_path / "token").write_text("filed")
        await becomes(client, "filed")
        token.unlink()
        await polled()
        assert await caller(client) == "filed"


@pytest.fixture
async def issuer(tmp_path, unused_tcp_port_factory):
    """An OpenID provider. Each refresh token works once, as with most."""
    own, port = issue(tmp_path, "issuer", issue(tmp_path, "idp")), unused_tcp_port_factory()
    url, refreshes = f"https://127.0.0.1:{port}", []
    token = f"a.{base64.b64encode(b'{}').decode().rstrip('=')}.b"

    async def answer(request):
        if request.method == "GET":
            return web.json_response({"token_endpoint": f"{url}/token"})
        refreshes.append((await request.post())["refresh_token"])
        return web.json_response({"id_token": token, "refresh_token": "next"})

    def provider(**more):
        config = {"client-id": "a", "client-secret": "b", "refresh-token": "first", **more}
        return {"auth-provider": {"name": "oidc", "config": {"idp-issuer-url": url, **config}}}

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(own.cert, own.key)
    routes = [web.route("*", "/{path:.*}", answer)]
    async with listening("idp", Address("127.0.0.1", port), routes, tls):
        yield SimpleNamespace(provider=provider, token=token, refreshes=refreshes, ca=own.ca)


async def test_a_refresh_token_is_not_sent_to_an_unverified_issuer(server, issuer):
    with pytest.raises(CredentialsError, match="CERTIFICATE_VERIFY_FAILED"):
        await new_caller(server.kubeconfig(**issuer.provider()))
    assert issuer.refreshes == []


@pytest.mark.parametrize("suffix", ["", "-data"])
async def test_a_refreshed_oidc_token_outlasts_a_reload(server, issuer, logs, suffix):
    authority = base64.b64encode(issuer.ca.read_bytes()).decode() if suffix else str(issuer.ca)
    user = issuer.provider(**{f"idp-certificate-authority{suffix}": authority})
    async with connect(server.kubeconfig(**user)) as client:
        server.kubeconfig({"tls-server-name": "localhost"}, **user)
        await until(lambda: any(entry["event"] == "Reloaded credentials" for entry in logs))
        assert await caller(client) == issuer.token
    assert issuer.refreshes == ["first"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"current-context": "a"', '"current-context": "b"', "name b in .*contexts"),
        ('"cluster": "a"', '"cluster": "b"', "name b in .*clusters"),
        ('"user": "a"', '"user": "b"', "no user named 'b'"),
        ('"server"', '"insecure-skip-tls-verify": "false", "server"', "insecure-skip-tls-verify"),
        ('"token"', '"as-groups": "dev", "token"', "as-groups"),
        ('"token"', '"client-key-data": 5, "token"', "client-key-data is not base64"),
        ('"users": [', '"users": [5, ', "is not a kubeconfig.*users"),
    ],
)
async def test_a_mistake_is_named_without_the_token(server, old, new, cause):
    path = server.kubeconfig(token="hunter2")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(CredentialsError, match=cause) as raised:
        await new_caller(path)
    assert "hunter2" not in str(raised.value)


async def test_a_rotation_spares_the_requests_under_way(server, tmp_path):
    bob = issue(tmp_path, "bob", server.authority)
    async with connect(server.kubeconfig()) as client:
        first_pool = client._transport.pool_manager
        binding = asyncio.create_task(client.create(BINDINGS, "default", {}, "web", timeout=60))
        await until(lambda: server.waiting)
        inline = {
            "client-certificate-data": base64.b64encode(bob.cert.read_bytes()).decode(),
            "client-key-data": base64.b64encode(bob.key.read_bytes()).decode(),
        }
        server.kubeconfig(**inline)
        await becomes(client, "bob")
        server.release.set()
        assert await binding == b"alice"
        await caller(client)
        assert first_pool.closed


async def test_an_edited_kubeconfig_never_moves_a_running_client(server, logs):
    path = server.kubeconfig(token="first")
    async with connect(path) as client:
        config = json.loads(server.kubeconfig(token="second").read_text())
        path.write_text(json.dumps(config | {"current-context": "elsewhere"}))
        await becomes(client, "second")

        server.kubeconfig({"server": f"{server.url}/other"}, token="third")
        await until(lambda: complained(logs, "another server"))
        assert await caller(client) == "second"


async def test_an_exec_plugin_runs_again_before_its_certificate_expires(server, tmp_path):
    def offer(own, expiry):
        status = {
            "clientCertificateData": own.cert.read_text(),
            "clientKeyData": own.key.read_text(),
            "expirationTimestamp": expiry,
        }
        project(tmp_path, answer=json.dumps({"apiVersion": EXEC, "status": status}).encode())

    offer(server.alice, "2001-01-01T00:00:00Z")
    plugin = {"apiVersion": EXEC, "command": "cat", "args": [str(tmp_path / "answer")]}
    async with connect(server.kubeconfig(exec=plugin)) as client:
        assert await caller(client) == "alice"
        offer(issue(tmp_path, "bob", server.authority), "2999-01-01T00:00:00Z")
        await becomes(client, "bob")


@pytest.mark.parametrize(
    ("plugin", "cause"),
    [
        ({"command": "absent-plugin", "installHint": "Install it."}, "absent-plugin.*Install it"),
        ({"command": "sh", "args": ["-c", "echo log in >&2; exit 3"]}, "exited with 3. log in"),
        ({"command": "true"}, "printed no ExecCredential"),
    ],
)
async def test_a_failing_exec_plugin_is_explained(server, plugin, cause):
    with pytest.raises(CredentialsError, match=cause):
        await new_caller(server.kubeconfig(exec={"apiVersion": EXEC, **plugin}))


async def test_a_syntax_error_does_not_quote_the_token(tmp_path):
    (path := tmp_path / "kubeconfig").write_text("users:\n- user: {token: secret: }}\n")
    with pytest.raises(CredentialsError, match="line 2") as raised:
        await new_caller(path)
    assert "secret" not in str(raised.value)


async def test_the_listener_follows_its_rotated_files(server, tmp_path, logs):
    other = issue(tmp_path, "other")
    bob, own = issue(tmp_path, "bob", other), issue(tmp_path, "own", other)
    as_bob = {"client-certificate": str(bob.cert), "client-key": str(bob.key)}
    trusting = {"certificate-authority": str(other.cert)}

    (server.mount / "cert").write_bytes(own.cert.read_bytes())  # its key has yet to follow
    assert await new_caller(server.kubeconfig()) == "alice"
    assert complained(logs, "are not a PEM certificate and its key")

    server.serve(own, clients=other)
    assert await new_caller(server.kubeconfig(trusting, **as_bob)) == "bob"
    with pytest.raises(ApiError):
        await new_caller(server.kubeconfig(trusting))


async def test_hanging_writes_delay_no_other_kind_of_request(server, monkeypatch):
    monkeypatch.setattr("extender._kube.client._CALLS_OF_A_KIND", 4)
    async with connect(server.kubeconfig()) as client:
        calls = [client.create(BINDINGS, "default", {}, "web", timeout=60) for _ in range(10)]
        bindings = asyncio.gather(*calls)
        await until(lambda: server.waiting == 4)

        assert await client.update(LEASES, "default", "binder", {}, timeout=60)
        assert await client.patch(PODS, "default", "web", {}, timeout=60)
        assert await caller(client)
        with pytest.raises(ApiError, match="TimeoutError"):  # the wait in line counts
            await client.create(BINDINGS, "default", {}, "web", timeout=0.05)
        assert server.waiting == 4

        server.release.set()
        assert await bindings == [b"alice"] * 10


@pytest.mark.parametrize(
    ("host", "no_proxy", "direct"),
    [
        ("127.0.0.1", "127.0.0.0/8", True),
        ("localhost", "", True),
        ("[::1]", "", True),
        ("192.0.2.1", "", False),
        ("192.0.2.1", "*", True),
        ("192.0.2.1", "a.test, 192.0.2.0/24", True),
        ("192.0.2.1", "192.0.3.0/24,2.1", False),
        ("192.0.2.1:6443", "192.0.2.1:6443", True),
        ("192.0.2.1:6443", "192.0.2.1:443", False),
        ("[2001:db8::1]", "2001:db8::/32", True),
        ("[2001:db8::1]", "[2001:db8::1]:443", True),
        ("API.a.test", "A.test", True),
        ("api.a.test", "*.a.test:443", True),
        ("a.test", ".a.test", False),
        ("data.test", "a.test", False),
    ],
)
def test_the_proxy_variables_are_read_as_go_reads_them(monkeypatch, host, no_proxy, direct):
    monkeypatch.setenv("HTTPS_PROXY", "upper.test:3128")
    monkeypatch.setenv("https_proxy", "lower.test:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    proxy = proxy_from_environment(URL(f"https://{host}"))
    assert proxy == (None if direct else "http://upper.test:3128")
