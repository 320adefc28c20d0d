"""What every request to one server shares."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from starlette.responses import Response

from tallystick.console.accounts import Accounts
from tallystick.console.pages import Pages
from tallystick.guard.registry import Registry

LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Site:
    """`url` is where people reach the server."""

    def __init__(self, registry: Registry, url: str, templates: Sequence[Path], japanese: Mapping[str, str]) -> None:
        self.registry, self.url = registry, url.rstrip("/")
        self.accounts = Accounts(registry)
        self.pages = Pages(templates, japanese)
        self.hosts = {*LOOPBACK, urlsplit(url).hostname or ""}
        self.is_secure = url.startswith("https://")
        self.answered = Counter[tuple[str, str, int]]()
        """By method, route and status."""
        # Browsers share cookies among a host's ports, so each ledger's have their own names.
        self._cookies = f"{'__Host-' * self.is_secure}tallystick-{registry.vault.digest('cookies')[:8]}-"

    def cookie(self, name: str) -> str:
        return self._cookies + name

    def set_cookie(self, response: Response, name: str, value: str, seconds: float | None = None) -> None:
        age = None if seconds is None else int(seconds)
        response.set_cookie(self.cookie(name), value, age, secure=self.is_secure, httponly=True, samesite="lax")

    def form_token(self, cookie: str) -> str:
        return self.registry.vault.digest_bytes(b"form " + cookie.encode(errors="replace"))
