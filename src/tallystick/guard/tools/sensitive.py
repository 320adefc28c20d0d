"""Keeps the values of sensitive arguments out of everything that is stored or shown."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Annotated, Any, TypeVar

from tallystick.guard.tools.hints import RECURSION, UNNAMED, parts_of

T = TypeVar("T")

MASK = "[sensitive]"
LONG = 6
RESULT = "result"
"""In place of an argument's name: what the tool returns."""
_FEW = 64
_MARK = "tallystick.Sensitive"
SECRET_NAMES = (
    *("password", "passwd", "passphrase", "secret", "apikey", "privatekey", "secretkey", "secretaccesskey"),
    *("accesstoken", "refreshtoken", "authtoken", "apitoken", "bearertoken", "sessiontoken"),
    *("cardnumber", "cvv", "cvc"),
)
"""Endings that make a declared argument sensitive, as a mark would. `secret_names` knows more, which are masked."""

Sensitive = Annotated[T, _MARK]
"""The type hint for a tool's argument, a field inside one, or its result, that is masked wherever it is shown.

Example:
    @guard.tool
    def pay(card: Sensitive[str], cents: int) -> dict:
        return shop.pay(card, cents)
"""


def marked_paths(hint: Any, name: str) -> list[str]:
    """Where inside an argument there is the mark, one of pydantic's secret types, or text under a secret's name."""
    parts = list(parts_of(hint, name))
    marked = [
        path
        for path, part in parts
        if (type(part) is str and part == _MARK)
        or hasattr(part, "get_secret_value")
        or ((part is str or part is Any) and names_a_secret(path.replace(UNNAMED, "")))
    ]
    marked += [path for path, part in parts if marked and part is RECURSION]
    return [path.partition(UNNAMED)[0] for path in marked]  # Where the names end, all that is inside is hidden.


def secrets_in(schema: dict[str, Any]) -> list[str]:
    """The arguments in a JSON Schema that have a secret's name, and may be text."""
    declared = schema.get("properties")
    return [
        name
        for name, each in (declared.items() if isinstance(declared, dict) else ())
        if names_a_secret(name) and "." not in name and _may_be_text(each)
    ]


def _may_be_text(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    if "type" not in schema and isinstance(choices := schema.get("anyOf") or schema.get("oneOf"), list):
        return any(map(_may_be_text, choices))
    return "string" in str(schema.get("type", "string"))


def names_a_secret(name: str) -> bool:
    """Whether a text field of this name is sensitive without being marked."""
    plain = re.sub(r"[_-]", "", name.lower())
    # Alone, "secret" as often says which secret a call is about, and an approver must see that.
    return plain.endswith(SECRET_NAMES) and plain.rpartition(".")[2] != "secret"


def masked(
    arguments: dict[str, Any], paths: Sequence[Sequence[str]], hinted: Collection[str] = ()
) -> tuple[dict[str, Any], list[str]]:
    """The arguments with those paths hidden, and the texts that were hidden, longest first.

    `hinted` are the paths that come from hints which the arguments are known to fit. One of those that leads nowhere
    is not misspelled: the call has left the secret out, and that must not hide the rest from an approver.
    """
    hidden: set[str] = set()

    def hide(value: Any, path: Sequence[str], is_hinted: bool) -> Any:
        if path and isinstance(value, list):
            return [hide(item, path, is_hinted) for item in value]
        if path and isinstance(value, dict) and path[0] in value:
            return {**value, path[0]: hide(value[path[0]], path[1:], is_hinted)}
        if value is None or (path and is_hinted):
            return value
        # The end of the path. Where it leads nowhere, as when misspelled, all that it might have meant is hidden.
        hidden.update(_texts(value))
        return MASK

    for name, *rest in paths:
        if name in arguments:
            arguments = {**arguments, name: hide(arguments[name], rest, ".".join([name, *rest]) in hinted)}
    return arguments, sorted(hidden - {"", MASK}, key=len, reverse=True)


def scrubbed(value: Any, secrets: list[str]) -> Any:
    """JSON data with every secret replaced, wherever in its text it stands. `secrets` are given longest first."""
    if not secrets:
        return value
    # A pass for each secret is quickest for a few. For a list of thousands it would take their number squared.
    return _replaced(value, partial(_split_by_each, secrets) if len(secrets) <= _FEW else _SecretIndex(secrets).split)


def _replaced(value: Any, split: Callable[[str], list[str]]) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, dict):
        return {_replaced(key, split): _replaced(item, split) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replaced(item, split) for item in value]
    parts = split(str(value))
    return value if len(parts) == 1 else MASK.join(parts)


class _SecretIndex:
    """Finds any of many secrets in one pass over a text, by their first characters."""

    def __init__(self, secrets: list[str]) -> None:
        self._secrets = set(secrets)
        self._lengths: dict[str, dict[int, None]] = {}
        for secret in secrets:
            self._lengths.setdefault(secret[:LONG], {})[len(secret)] = None
        self._short = sorted({len(secret) for secret in secrets if 0 < len(secret) < LONG}, reverse=True)

    def split(self, text: str) -> list[str]:
        parts = []
        covered = 0
        for start in range(len(text)):
            end = self._end_of_secret(text, start)
            if end and start >= covered:
                parts.append(text[covered:start])
            covered = max(covered, end)  # Secrets that overlap share one mask.
        return [*parts, text[covered:]]

    def _end_of_secret(self, text: str, start: int) -> int:
        """0 where none starts there."""
        for length in self._lengths.get(text[start : start + LONG], ()):
            if length >= LONG and text[start : start + length] in self._secrets:
                return start + length
        for length in self._short:
            end = start + length
            beside = text[max(start - 1, 0) : start] + text[end : end + 1]
            if text[start:end] in self._secrets and not re.search("[0-9A-Za-z]", beside):
                return end
        return 0


def _split_by_each(secrets: list[str], text: str) -> list[str]:
    parts = [text]
    for secret in filter(text.__contains__, secrets):
        parts = [piece for part in parts for piece in _around(secret, part)]
    return parts


def _around(secret: str, text: str) -> list[str]:
    if len(secret) >= LONG:
        return text.split(secret)
    # A short one, like a PIN, counts only where it stands alone. Masking 900 inside 90000 would give it away.
    return re.split(rf"(?<![0-9A-Za-z]){re.escape(secret)}(?![0-9A-Za-z])", text)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (
            key for key in value if re.search("[0-9@]", str(key))
        )  # Data, by its looks, and not a field's name.
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif value is not None and not isinstance(value, bool):
        # Also as repr and JSON would spell it inside other text.
        yield from (str(value), repr(str(value))[1:-1], ascii(str(value))[1:-1])
