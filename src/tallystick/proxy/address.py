"""Where a server is, and what it is called. A name stands for one address, since approvals go by the name."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from tallystick.config import Project
from tallystick.config.variables import expanded, has_variables
from tallystick.errors import InputError
from tallystick.guard.vault import Vault

_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)
_LAUNCHERS = re.compile(r"-.*|(npx|uvx?|node|bunx?|deno|docker|pipx|env|run|python[\d.]*)(\.exe|\.cmd)?|cmd")


class Address(msgspec.Struct, frozen=True, omit_defaults=True):
    """It can hold secrets, so it is only ever stored encrypted."""

    command: tuple[str, ...] = ()
    cwd: str | None = None
    url: str | None = None
    env: dict[str, str] = {}
    headers: dict[str, str] = {}
    """As written, like `env`, so that a secret which is given as `${NAME}` can be replaced without a new pin."""
    written: str | None = None
    """The command or URL with its `${NAME}`s, if it has any. It is shown in place of their values."""

    @property
    def transport(self) -> str:
        return "http" if self.url else "stdio"

    @property
    def shown(self) -> str:
        if self.url is None:
            return f"{self.written or shlex.join(self.command)} in {self.cwd}"
        parts = urlsplit(self.written or self.url)
        return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()


def given_address(command: Sequence[str], url: str | None) -> Address | None:
    """The address on a command line, if it has one."""
    if command and url:
        raise InputError("Give either a command or --url, not both.")
    if url is not None:
        return Address(url=_checked_url(url))
    return Address(tuple(command), str(Path.cwd())) if command else None


def address_of(project: Project, name: str, given: Address | None = None) -> Address | None:
    """The address that is given, or else the one in tallystick.yaml. Either way with the file's other settings."""
    if (written := project.config.servers.get(name)) is None:
        return given
    place = project.place["servers"][name]
    if written.command is not None and (written.url is not None or not written.command):
        raise place.error("give either a `command` with at least one word, or a `url`.")
    if given is None and written.url is not None:
        given = Address(url=_checked_url(expanded(written.url)), written=_with_variables(written.url))
    elif given is None and written.command:
        command, line = tuple(map(expanded, written.command)), shlex.join(written.command)
        given = Address(command, str(project.folder.resolve()), written=_with_variables(line))
    if given is None:
        return None
    for key in ("env", "cwd") if given.url else ("headers", "oauth"):
        if getattr(written, key):
            raise place[key].error(f"this has no effect on a server that is reached by {given.transport}. Remove it.")
    cwd = str((project.folder / Path(written.cwd).expanduser()).resolve()) if written.cwd else given.cwd
    return msgspec.structs.replace(given, cwd=cwd, env=written.env, headers=written.headers)


def written_name(project: Project, address: Address) -> str | None:
    """The first server in tallystick.yaml that has this very command or URL."""
    for name, written in project.config.servers.items():
        if (tuple(written.command or ()), written.url) == (address.command, address.url):
            return name
    return None


def name_for(address: Address, vault: Vault) -> str:
    """A name for a server that was given none. Two addresses never share one."""
    if address.url:
        word = urlsplit(address.url).hostname or ""
    else:
        word = next((Path(each).stem for each in address.command if not _LAUNCHERS.fullmatch(Path(each).name)), "")
    plain = re.sub(r"[^A-Za-z0-9]+", "-", word).strip("-")[:30]
    return f"{plain or 'server'}-{vault.digest(address)[:8]}"


def checked_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise InputError(f"{name!r} cannot name a server. Use up to 64 letters, digits, dots, _ or -.")
    return name


def _with_variables(text: str) -> str | None:
    return text if has_variables(text) else None


def _checked_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise InputError("The server's URL cannot be used. Write it as https://host/path.")
