"""Decides how the values that pass through an action are stored, and what of them may be shown."""

from __future__ import annotations

import re
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec

from tallystick.digest import canonical
from tallystick.documents.nesting import MAX_DEPTH
from tallystick.guard.actions.action import Action, Missing
from tallystick.guard.actions.records import Payload
from tallystick.guard.errors import ResultUnavailable
from tallystick.guard.tools.hints import container_of, is_plain, result_data, to_data
from tallystick.guard.tools.sensitive import masked, scrubbed
from tallystick.guard.vault import Vault
from tallystick.locales.reasons import Reason

if TYPE_CHECKING:
    from tallystick.guard.tools.tool import Tool


_LONGEST_ERROR = 2000


class Unrestorable(msgspec.Struct, Missing, frozen=True):
    """A stored value that cannot be made again as it was."""

    why: str
    data: Any = None
    """Its JSON form, where it has one."""

    def error(self, action: Action, what: str) -> ResultUnavailable:
        return ResultUnavailable(
            f"{action.tool} (action {action.id}) already ran, and was not run again, "
            f"but its {what} cannot be given: {self.why}.",
            action,
        )


class Redactor:
    """Decides how each value that passes through one action is stored."""

    __slots__ = ("_arguments", "is_sensitive", "paths", "secrets", "vault")

    def __init__(self, vault: Vault, paths: list[list[str]], data: Any, *, hinted: Collection[str] = ()) -> None:
        self.vault = vault
        self.paths = paths
        self.is_sensitive = bool(paths)
        self.secrets = masked(data, paths, hinted)[1] if paths and isinstance(data, dict) else []
        self._arguments = data

    def value(self, value: Any) -> Payload:
        """A result, receipt or evidence. It may hold a secret in any form, so a sensitive tool's is never shown."""
        data = storable(value)
        if data is None and not self.is_sensitive:
            return Payload()
        return self.payload(data, None if self.is_sensitive else data)

    def result(self, value: Any) -> Payload:
        """As `value`, with what it takes to give it back in its own types."""
        if is_plain(value):
            shown = None if self.is_sensitive else value
            kept = self.value(None) if value is None else self.payload(value, shown)
            kept.shape = b""
            return kept
        from tallystick.guard.tools.shapes import NoShape, shape_of

        stored: dict[str, Any]
        try:
            stored = {"shape": shape_of(value)}
        except NoShape as error:
            stored = {"problem": str(error), "has_json": _has_json_form(value)}
        except Exception:  # noqa: BLE001 - the object's own code, and the effect has happened by now
            stored = {"problem": f"the type {type(value).__name__} cannot be stored"}
        kept = self.value(value)
        kept.shape = self.vault.seal(stored).sealed
        return kept

    def backup(self, value: Any, tool: Tool) -> Payload:
        """Raises `TypeError` for one that could not be given back, while the tool has not yet run."""
        if tool.private or is_plain(value):  # Hooks and recipes work with JSON.
            return self.vault.seal(to_data(value))
        from tallystick.guard.tools.shapes import shape_of

        shape = shape_of(value)
        kept = self.vault.seal(storable(value))
        kept.shape = self.vault.seal({"shape": shape}).sealed
        return kept

    def payload(self, whole: Any, shown: Any) -> Payload:
        return self.vault.seal(whole, shown, veil=True)

    def restored(self, kept: Payload, tool: Tool) -> Any:
        """A backup, as `backup` was given it."""
        return restored(self.vault, kept, self.vault.open(kept))

    def text(self, text: str) -> str:
        """A reason or a note, without the values of sensitive arguments."""
        return str(scrubbed(text, self.secrets)).encode(errors="replace").decode()

    def reason(self, reason: Reason | str) -> Reason | str:
        """As `text`. A reason that held such a value loses its code, since the value may span its parameters."""
        english = str(reason)
        clean = self.text(english)
        return reason if clean == english else clean

    def refusal(self, text: str) -> str:
        """Why a tool says that it changed nothing."""
        from tallystick.guard.tools.credentials import in_answer

        return in_answer(self.text(text), self._arguments)

    def error(self, error: BaseException) -> str:
        """An exception of users' code, as it may be stored and told to a model."""
        return type(error).__name__ if self.is_sensitive else described(error, self._arguments)


def restored(vault: Vault, kept: Payload, data: Any) -> Any:
    """The value that was stored as `kept`, whose JSON form is `data`. Or else `Unrestorable`."""
    if not kept.shape:
        return data
    from tallystick.guard.tools.shapes import NoShape, rebuilt

    stored = vault.open(Payload(sealed=kept.shape))
    if "problem" in stored:
        return Unrestorable(stored["problem"], data if stored.get("has_json") else None)
    try:
        return rebuilt(stored["shape"])
    except NoShape as error:
        return Unrestorable(str(error), data)


def restored_result(vault: Vault, kept: Payload, data: Any, tool: Tool | None) -> Any:
    """As `restored`, with the tool's return hint to go by where the shape is not enough."""
    if kept.shape is None:  # Format 1 kept JSON alone, and the `repr` of what had no JSON form.
        if isinstance(data, str) and re.fullmatch(r"<[\w.<> ]+ at 0x[0-9a-f]+>", data):
            return Unrestorable("only a description of it was stored")
        return tool.signature.result(data) if tool else data
    value = restored(vault, kept, data)
    if tool and isinstance(value, Unrestorable) and value.data is not None:
        # Its class has been moved or renamed, or has gained a field with a default.
        typed = tool.signature.result(data)
        return value if typed == data else typed
    return value


def shown_reason(kind: str, reason: str) -> str:
    """The reason that an event of this kind carries, with its credentials masked."""
    if not re.search("[=:\uff1a]", reason):
        return reason  # As most are, and a hook then loads no masker.
    from tallystick.guard.tools.credentials import in_event

    return str(in_event(kind, reason))


def described(error: BaseException, arguments: Any = None) -> str:
    """An exception as text with no credential in it, nor one from the arguments of the call that raised it."""
    from tallystick.guard.tools.credentials import in_answer

    # Masked before it is cut short: half of a URL would not be recognised.
    text = in_answer(f"{type(error).__name__}: {error}".removesuffix(": "), arguments)
    return text[:_LONGEST_ERROR].encode(errors="replace").decode()


def storable(value: Any) -> Any:
    """JSON data to show for any value. The effect has happened by now, so nothing here may fail."""
    try:
        data = result_data(value)
        canonical(data)
    except Exception:  # noqa: BLE001 - any object at all may come back from a tool
        try:
            return _by_parts(value, set(), 0)
        except Exception:  # noqa: BLE001
            return f"<{type(value).__name__}>"
    return data


def _has_json_form(value: Any) -> bool:
    try:
        canonical(result_data(value))
    except Exception:  # noqa: BLE001 - as in `storable`
        return False
    return True


def _by_parts(value: Any, seen: set[int], depth: int) -> Any:
    """Only the parts with no JSON form become text, so that names are still there to mask secrets by."""
    if is_plain(value):
        return value
    if id(value) in seen or depth >= MAX_DEPTH:
        return "…"
    if isinstance(value, dict | list):  # Only these can hold themselves.
        seen.add(id(value))
    elif (container := container_of(value)) is not None:
        return _by_parts(container, seen | {id(value)}, depth)
    if isinstance(value, dict):
        return {str(storable(key)): _by_parts(item, seen, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_by_parts(item, seen, depth + 1) for item in value]
    with suppress(TypeError, ValueError):
        data = result_data(value)
        if type(data) is not type(value):
            return _by_parts(data, set(), depth + 1)
    text = value if isinstance(value, str) else repr(value)
    return text.encode(errors="replace").decode()
