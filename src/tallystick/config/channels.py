"""Where notifications go. The file names the environment variables that hold secrets, and never a secret."""

import os
import re
from contextlib import suppress
from typing import Literal, get_args

from tallystick.documents.settings import Place, Settings

ProgressTopic = Literal["approved", "rejected", "finished"]
"""How a request went on. These need nobody, so a channel gets them only if its `events` name them."""
Topic = Literal["pending", "escalated", "unverified", "mismatch", "recovery_failed", "suspended", ProgressTopic]

_LEAST_KEY_BYTES = 24
_URL_RULE = "Give an https:// address with no password in it; http:// is only for this machine."


class Channel(Settings, frozen=True, kw_only=True):
    format: Literal["webhook", "slack"] = "webhook"
    url: str | None = None
    url_env: str | None = None
    secret_env: str | None = None
    events: list[Topic] | None = None
    tenant: str | None = None
    details: bool = False
    """Also send the reason, the preview's summary and the arguments, with sensitive values masked."""
    link: str | None = None
    """Where a person can see the action. `{id}` stands for its id. By default, its page in the console."""
    courier: bool = True
    """Start a process to deliver, when none is running."""

    def wants(self, topic: Topic, tenant: str | None) -> bool:
        if self.tenant not in (None, tenant):
            return False
        if self.events is None:
            return topic not in get_args(ProgressTopic)
        return topic in self.events

    def address(self) -> str:
        return self.url or os.environ.get(self.url_env or "", "").strip()

    def signing_keys(self) -> list[bytes]:
        """Several while a secret is being replaced. Raises `ValueError` for one that is not base64."""
        from base64 import b64decode

        secrets = os.environ.get(self.secret_env or "", "").split()
        return [b64decode(each.removeprefix("whsec_"), validate=True) for each in secrets]

    def obstacle(self) -> str:
        """Why nothing can be sent with this process's environment. Empty when it can."""
        for name in filter(None, (self.url_env, self.secret_env)):
            if not os.environ.get(name, "").strip():
                return f"{name} is not set. Set it where notifications are sent from."
        if not is_safe_url(self.address()):
            return f"The address in {self.url_env} cannot be used. {_URL_RULE}"
        with suppress(ValueError):
            if all(len(key) >= _LEAST_KEY_BYTES for key in self.signing_keys()):
                return ""
        return (
            f"{self.secret_env} is not a webhook secret of at least {_LEAST_KEY_BYTES} bytes in base64. "
            "Make one with `echo whsec_$(openssl rand -base64 32)`."
        )


def is_safe_url(url: str) -> bool:
    from urllib.parse import urlsplit

    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.port == 0 or "@" in parts.netloc or re.search(r"[\s<>|]", url):
            return False
    except ValueError:
        return False
    return parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1", "::1"))


def check_channels(channels: dict[str, Channel], place: Place) -> None:
    for name, channel in channels.items():
        here = place[name]
        if channel.format == "slack" and channel.url is not None:
            raise here["url"].error("a Slack address is a secret. Put it in a variable, and name that in `url_env`.")
        if (channel.url is None) == (channel.url_env is None):
            raise here.error("give exactly one of `url` and `url_env`.")
        if channel.url is not None and not is_safe_url(channel.url):
            raise here["url"].error(f"this address cannot be used. {_URL_RULE}")
        if channel.format == "webhook" and channel.secret_env is None:
            raise here.error("a webhook is signed. Name the variable that holds its secret in `secret_env`.")
        for key in ("url_env", "secret_env"):
            variable = getattr(channel, key)
            if variable is not None and not re.fullmatch(r"(?!whsec_)[A-Za-z_][A-Za-z0-9_]*", variable):
                raise here[key].error("give the name of an environment variable, such as OPS_WEBHOOK, not its value.")
        if channel.link is not None and not re.fullmatch(r"https?://[^\s<>|]+", channel.link):
            raise here["link"].error("give an address, such as https://tallystick.example.com/actions/{id}.")
