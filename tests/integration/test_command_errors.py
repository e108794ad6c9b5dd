"""Mistakes that take a real server or real certificates to make."""

import re
import socket

from tests.support.commands import command, error_of, output_of, run, words
from tests.support.scenes import ONE_PER_NODE, policy_text


def test_a_port_in_use_is_one_line(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = run("serve", "--kubeconfig", sandbox.kubeconfig, "--listen", address)
    besides_the_log = [line for line in result.stderr.splitlines() if not re.match(r"I\d", line)]
    assert besides_the_log == [f"Error: cannot listen on {address}: Address already in use"]
    assert result.returncode == 1


def test_bad_tls_files_are_named(sandbox):
    own, other = sandbox.certificate("own"), sandbox.certificate("other")
    serve = "serve", "--kubeconfig", sandbox.kubeconfig, "--listen=127.0.0.1:0"

    def error_with(key, ca):
        return error_of(*serve, "--tls-cert", own.cert, "--tls-key", key, "--client-ca", ca)

    assert f"{other.key} are not a PEM certificate and its key" in error_with(other.key, own.ca)
    assert f"{own.key} holds no PEM certificate" in error_with(own.key, own.key)
    status = "status", "--server", sandbox.api.url
    assert "holds no PEM certificate" in error_of(*status, "--certificate-authority", own.key)
    mismatched = "--client-certificate", own.cert, "--client-key", other.key
    assert "not a PEM certificate and its key" in error_of(*status, *mismatched)


def test_a_server_that_is_no_extender_is_one_line(sandbox):
    trust = "--certificate-authority", sandbox.certificate("own").ca
    assert "not as an extender does" in error_of("status", "--server", sandbox.api.url, *trust)


def test_a_server_set_up_only_by_variables_is_found_by_the_same_variables(sandbox, tmp_path):
    (policy := tmp_path / "policy.yaml").write_text(policy_text(*ONE_PER_NODE))
    variables = {
        "EXTENDER_KUBECONFIG": sandbox.kubeconfig,
        "EXTENDER_LISTEN": "127.0.0.1:0",
        "EXTENDER_POLICY": policy,
        "EXTENDER_LOG_FORMAT": "json",
    }
    settings = [f"{name}={value}" for name, value in variables.items()]
    server = sandbox.start_process("extender", ["env", "-i", *settings, *command("serve")])
    server.wait_for_log('"msg": "Opened the gate"')
    variables["EXTENDER_LISTEN"] = re.search(r'"address": "(.*?)"', server.log)[1]

    assert "one-broker GroupCap" in words(output_of("status", env=variables))
    assert "not as an extender does" in error_of(
        "status", "--server", f"http://{variables['EXTENDER_LISTEN']}/typo"
    )
    assert "use http://" in error_of("status", f"--server=https://{variables['EXTENDER_LISTEN']}")
