"""A hook whose server is behind a company's proxy."""

from base64 import b64encode
from urllib.parse import urlsplit

import pytest

from tallystick import SetupError
from tallystick.integrations.claude_code.resident.connection import proxy_for

from support.claude_code import bash
from support.hooks import Hook, decision, tallystick
from support.tunnel import tunnel_to, write_certificate

SERVER = "https://guard.test"


@pytest.fixture
def policy():
    return "policy: [{shell: deploy, then: deny}]"


def test_a_remote_hook_goes_through_https_proxy_which_sees_no_token(shop, tmp_path):
    console = shop.console
    write_certificate(certificate := tmp_path / "guard.pem", "guard.test")
    token = console.token("agent")

    def send(command, server=SERVER):
        event = Hook("/elsewhere/shop").event("PreToolUse", bash(command))
        env = {"HTTPS_PROXY": f"http://sato:p%40ss@{proxy.address}", "SSL_CERT_FILE": str(certificate)}
        return tallystick("hook", "--server", server, data=event, TALLYSTICK_TOKEN=token, **env)

    with tunnel_to(console.url, certificate) as proxy:
        assert [(each.returncode, decision(each)) for each in map(send, ("ls", "deploy"))] == [(0, None), (0, "deny")]
        ((target, headers),) = proxy.asked
        assert target == "guard.test:443"
        assert headers["Proxy-Authorization"] == f"Basic {b64encode(b'sato:p@ss').decode()}"
        assert token not in str(headers)
        proxy.hang_up()
        assert send("ls").stdout == b"{}"
        impostor = send("ls", "https://other.test")
    assert (impostor.returncode, decision(impostor)) == (2, "deny")
    assert b"through the proxy at 127.0.0.1 (SSLCertVerificationError)" in impostor.stderr


@pytest.mark.parametrize(
    ("server", "variables", "host"),
    [
        (SERVER, {"https_proxy": "proxy.test:3128"}, "proxy.test"),
        (SERVER, {"HTTPS_PROXY": "http://proxy.test", "NO_PROXY": "a.example,.test"}, None),
        (SERVER, {"HTTP_PROXY": "http://proxy.test"}, None),
        ("https://localhost:8443", {"HTTPS_PROXY": "http://proxy.test"}, None),
    ],
)
def test_the_proxy_is_chosen_as_other_programs_choose_it(monkeypatch, server, variables, host):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    proxy = proxy_for(urlsplit(server))
    assert (proxy and proxy.hostname) == host


@pytest.mark.parametrize("address", ["socks5://a:hunter2@proxy.test", "http://a:hunter2@proxy.test:port", "http://"])
def test_a_proxy_that_cannot_be_used_is_refused_and_not_quoted(monkeypatch, address):
    monkeypatch.setenv("HTTPS_PROXY", address)
    with pytest.raises(SetupError, match="HTTPS_PROXY must be") as refusal:
        proxy_for(urlsplit(SERVER))
    assert "hunter2" not in str(refusal.value)
