"""A key goes only to the server that it is for."""

import pytest

from tallystick import InputError, SetupError
from tallystick.testing import error

from support.compatible import asking
from support.project import MODEL, numbered

SECRETS = {
    "OPENAI_API_KEY": "secret-openai",
    "OPENAI_ADMIN_KEY": "secret-admin",
    "OPENAI_ORG_ID": "secret-organisation",
    "OPENAI_PROJECT_ID": "secret-project",
    "OPENAI_CUSTOM_HEADERS": "x-gateway-KEY: secret-gateway\nauthorization: Bearer secret-custom",
    "ANTHROPIC_API_KEY": "secret-anthropic",
    "ANTHROPIC_AUTH_TOKEN": "secret-token",
}


@pytest.fixture(autouse=True)
def _secrets(monkeypatch):
    for name, value in (SECRETS | {"OWN_KEY": "own-key-123\n"}).items():
        monkeypatch.setenv(name, value)


def headers_sent(project, api, candidate):
    assert project.suite(numbered(1), candidate=candidate).run().verdict == "PASS"
    return api.requests[-1].headers


@pytest.mark.parametrize("stream", [False, True])
def test_a_server_that_a_suite_names_gets_none_of_the_environments_credentials(project, api, stream):
    headers = headers_sent(project, api, asking(api, stream=stream))
    assert "authorization" not in headers
    assert "secret" not in str(headers)


@pytest.mark.parametrize("provider", ["openai", "anthropic", "foundry"])
def test_a_named_key_is_the_only_one_that_is_sent(project, api, provider):
    candidate = asking(api) if provider == "openai" else MODEL | {"provider": provider, "base_url": api.url}
    headers = headers_sent(project, api, candidate | {"api_key_env": "OWN_KEY"})
    assert "own-key-123" in str(headers)
    assert "secret" not in str(headers)
    api.script = lambda request: error(401)
    with pytest.raises(SetupError, match="api_key_env"):
        project.run(fresh=True)


def test_a_batch_whose_named_key_is_refused_points_to_that_key(project, api):
    api.at = lambda step: error(401)
    with pytest.raises(SetupError, match="api_key_env"):
        project.suite(numbered(1), candidate=MODEL | {"api_key_env": "OWN_KEY"}).run(batch=True)


def test_the_environments_key_goes_to_the_environments_address(project, api, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{api.url}/v1")
    candidate = {"provider": "openai", "model": "qwen3", "prompt": "{{ question }}"}
    headers = headers_sent(project, api, candidate)
    assert (headers["authorization"], headers["x-gateway-key"]) == ("Bearer secret-custom", "secret-gateway")
    monkeypatch.delenv("OPENAI_CUSTOM_HEADERS")
    assert headers_sent(project, api, candidate | {"model": "other"})["authorization"] == "Bearer secret-openai"


def test_foundry_is_called_with_its_own_key_and_priced_as_claude(project, api, monkeypatch):
    candidate = MODEL | {"provider": "foundry", "base_url": f"{api.url}/anthropic"}
    with pytest.raises(SetupError, match="ANTHROPIC_FOUNDRY_API_KEY"):
        project.suite(numbered(1), candidate=candidate).run()
    monkeypatch.setenv("ANTHROPIC_FOUNDRY_API_KEY", "foundry-key")
    assert project.run().usage.cost_usd == pytest.approx(0.0003)
    (request,) = api.requests
    assert (request.path, request.headers["x-api-key"]) == ("/anthropic/v1/messages", "foundry-key")
    assert "secret" not in str(request.headers)


@pytest.mark.parametrize("written", ["NOT_SET", "sk-pasted-here"])
def test_a_named_key_that_is_missing_is_not_replaced_or_repeated(project, api, written):
    with pytest.raises(InputError, match="environment variable") as raised:
        project.suite(numbered(1), candidate=asking(api, api_key_env=written)).run()
    assert written not in str(raised.value)
    assert not api.requests


@pytest.mark.parametrize("status", [200, 400])
def test_a_key_that_the_server_quotes_is_in_no_report(project, api, status):
    api.script = lambda request: error(400, f"Bad {request.headers['authorization']}", status=status)
    report = str(project.suite(numbered(1), candidate=asking(api, api_key_env="OWN_KEY")).run().to_dict())
    assert "Bad Bearer [key]" in report
    assert "own-key-123" not in report
