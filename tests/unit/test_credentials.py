import datetime

import pytest
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import incluster_config

from extender._kube.credentials import Credentials


async def test_a_rotated_service_account_token_is_picked_up(tmp_path, monkeypatch):
    (token := tmp_path / "token").write_text("first")
    (authority := tmp_path / "ca.crt").write_text("unused until a call is made")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "1")
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(token))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(authority))
    monkeypatch.setattr(incluster_config, "TOKEN_REFRESH_PERIOD", datetime.timedelta())

    credentials = await Credentials.load(None)
    assert await credentials.authorization() == "Bearer first"
    token.write_text("second")
    assert await credentials.authorization() == "Bearer second"


@pytest.mark.parametrize(("exempt", "proxy"), [("", "http://127.0.0.1:2"), ("127.0.0.1", None)])
def test_the_proxy_variables_apply(monkeypatch, exempt, proxy):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:2")
    monkeypatch.setenv("no_proxy", exempt)
    assert Credentials(Configuration("https://127.0.0.1:1"), None).configuration.proxy == proxy
