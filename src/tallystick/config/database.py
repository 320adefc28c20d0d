"""Where a ledger is: a file, or a PostgreSQL database. A database's password is in nothing that gets printed."""

from __future__ import annotations

import re
from pathlib import Path

from tallystick.config.variables import expanded
from tallystick.errors import InputError
from tallystick.system.filenames import starts_with_drive

_SCHEMES = ("postgresql", "postgres")
_SHOWN_OPTIONS = ("host", "hostaddr", "port", "dbname", "user", "service")
_PASSWORD_VARIABLE = r"(?<=:)\$\{\w+\}(?=@)"
_MISTYPED = r"(?i)^postgres(ql)?(:|//)|^[^/:@]+:[^/]*@|(^|\s)(host|hostaddr|dbname|user|password|service)\s*="
_USER = "The ledger's settings"


class Database:
    """A ledger in PostgreSQL, and the two files that each host keeps for it. As text, it leaves out all secrets."""

    __slots__ = ("_shown", "key_file", "locks_file", "url")

    def __init__(self, url: str, key_file: Path, locks_file: Path) -> None:
        self.url, self.key_file, self.locks_file = url, key_file, locks_file
        self._shown = _without_secrets(url)

    def __str__(self) -> str:
        return self._shown

    __repr__ = __str__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Database) and self._shown == other._shown

    def __hash__(self) -> int:
        return hash(self._shown)


Address = Path | Database


def own_file_of(address: Address) -> Path:
    """The ledger's file. Of a database, the only file of its own on this host."""
    return address.locks_file if isinstance(address, Database) else address


def sign_ins_of(address: Address) -> Path:
    """The folder of the OAuth tokens for MCP servers. It is beside the ledger's own file on this host."""
    return Path(f"{own_file_of(address)}.oauth")


def key_file_of(address: Address) -> Path:
    return address.key_file if isinstance(address, Database) else Path(f"{address}.key")


def with_variables(written: str) -> str:
    """A variable in the password's place is percent-encoded, so that it may hold any character."""
    if "${" not in written:
        return written
    from urllib.parse import quote

    text = re.sub(_PASSWORD_VARIABLE, lambda found: quote(expanded(found[0], _USER), safe=""), written)
    if not (text := expanded(text, _USER).strip()):
        raise InputError(f"The ledger is given as {written}, which is empty. Set the variable.")
    return text


def is_url(text: str) -> bool:
    """Also for one that is mistyped, which must not be taken for the name of a new, empty ledger."""
    if starts_with_drive(text):
        return False
    # The first test spares each hook from compiling the pattern.
    return any(mark in text for mark in (":", "=", "//")) and ("://" in text or bool(re.search(_MISTYPED, text)))


def _without_secrets(url: str) -> str:
    scheme, _, rest = url.partition("://")
    if scheme not in _SCHEMES:
        raise InputError("The ledger is a SQLite file or a PostgreSQL database. Give a path, or a postgresql:// URL.")
    account, _, rest = rest.rpartition("@")
    # libpq would take part of such a password for the host or the port, and quote it in its error.
    if re.search("[@/?]", account):
        raise InputError("The ledger's URL is unclear. In a password, write @ as %40, / as %2F and ? as %3F.")
    place, _, query = rest.partition("?")
    user = account.partition(":")[0]
    options = "&".join(each for each in query.split("&") if each.partition("=")[0] in _SHOWN_OPTIONS)
    return f"{scheme}://{user}{'@' * bool(user)}{place}{'?' * bool(options)}{options}"
