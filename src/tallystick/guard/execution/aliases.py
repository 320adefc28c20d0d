"""Works out the names that a call would have had under the other versions of its tool.

Where another version's call is surely this one, its names are as good as the call's own. Where it only may be, as when
a tool has vanished and a new one gets the same arguments, they are possible matches: a person is
asked before the call runs.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import msgspec

from tallystick.guard.actions import names
from tallystick.guard.actions.lifecycle import CLAIMED, State
from tallystick.guard.actions.records import Record
from tallystick.guard.actions.transaction import ActionReader
from tallystick.guard.context import default_scope
from tallystick.guard.execution.call import Call
from tallystick.guard.tools.layouts import Translation, translated
from tallystick.guard.tools.tool import key_parts, key_text
from tallystick.guard.tools.versions import Introduction, Relative, Version


class PossibleMatch(NamedTuple):
    key: str
    """Of a state that names an action."""
    fingerprint: str | None
    """What that action's must be. None where the key is enough."""
    is_for_good: bool
    """The action counts however long ago it ran. Otherwise it counts as an identical write with no key does."""


class Aliases(msgspec.Struct):
    fingerprints: list[str] = []
    operations: list[str] = []
    """Other names for the call's own key or operation id."""
    former_keys: list[str] = []
    """Keys that were made of other arguments. One counts only for an action that had this call's arguments."""
    identical: list[tuple[str, str]] = []
    doubts: list[str] = []
    possible_matches: list[PossibleMatch] = []
    maybe_identical: list[str] = []
    """Where the `IdenticalWrites` are that only may be this call's."""
    unsettled: list[str] = []
    """The ids of actions that had this call's arguments, and were not settled when this version came."""
    may_be_renamed: bool = False
    """A tool that this program lacks has the same parameters and key."""

    def is_same(self, earlier: Record, call: Call) -> bool:
        """Whether `earlier` has the call's arguments, under any of its names."""
        return earlier.fingerprint == call.fingerprint or earlier.fingerprint in self.fingerprints


NO_ALIASES = Aliases()


def aliases_of(call: Call, own: Introduction, relatives: list[Relative]) -> Aliases:
    if not (relatives or own.unsettled):
        return NO_ALIASES
    found = Aliases(unsettled=own.unsettled.get(call.fingerprint, []))
    for relative in relatives:
        _Alias(call, own.version, relative).add_to(found)
    return found


class _Alias:
    """One call, as one other version would have seen it."""

    def __init__(self, call: Call, own: Version, relative: Relative) -> None:
        self._call = call
        self._own = own
        self._other = other = relative.version
        self._is_certain = relative.is_certain
        if other.layout == own.layout:
            self._translation = Translation(call.arguments.view, is_whole=True, is_exact=True)
            arguments = call.arguments.identity
        else:
            self._translation = translated(call.arguments.view, call.given, own.layout, other.layout)
            arguments = other.layout.identity(self._translation.arguments)
        self._fingerprint = names.fingerprint_of(call.vault, other.server, other.name, arguments)
        self._is_same_call = relative.is_certain and self._translation.is_exact
        # Services that share a ledger often share an argument, such as a ticket, and do different things with it.
        self._is_unrelated = relative.is_from_elsewhere and not self._translation.is_exact

    def add_to(self, found: Aliases) -> None:
        if self._is_unrelated:
            return
        call = self._call
        other = self._other
        if self._is_same_call:
            found.fingerprints.append(self._fingerprint)
        if call.origin.operation_id is not None:
            self._add_same_key(found, self._operation("operation_id", call.origin.operation_id))
        if other.key:
            self._add_key_of_arguments(found)
        elif other.key_code:
            self._add_computed_key(found, other.key_code)
        elif call.origin.operation_id is None:
            self._add_identical_writes(found)

    def _add_same_key(self, found: Aliases, operation: str) -> None:
        if self._is_certain:
            found.operations.append(operation)
        else:
            is_alike = self._other.layout == self._own.layout
            found.may_be_renamed |= is_alike
            found.possible_matches.append(
                PossibleMatch(operation, None if is_alike else self._fingerprint, is_for_good=True)
            )

    def _add_key_of_arguments(self, found: Aliases) -> None:
        call = self._call
        own = self._own
        parts = key_parts([self._key_argument(name) for name in self._other.key])
        if (text := key_text(parts)) is None:
            return
        operation = self._operation("key", text)
        own_parts = key_parts([call.arguments.data.get(name) for name in own.key])
        if text == call.key or sorted(parts) == sorted(own_parts):
            self._add_same_key(found, operation)
        elif own.key and self._is_same_call:
            found.former_keys.append(operation)
        else:
            found.possible_matches.append(PossibleMatch(operation, self._fingerprint, is_for_good=own.has_key))

    def _key_argument(self, name: str) -> Any:
        """As JSON data where its type is unchanged, since a decimal's key has its digits as they were written."""
        if self._own.layout.fields.get(name) == self._other.layout.fields.get(name):
            return self._call.arguments.data.get(name)
        return self._translation.arguments.get(name)

    def _add_computed_key(self, found: Aliases, key_code: str) -> None:
        call = self._call
        if call.key is not None:
            self._add_same_key(found, self._operation("key", call.key))
        if key_code != self._own.key_code:
            computed = names.computed_key(call.vault, call.origin.tenant, key_code, self._fingerprint)
            found.possible_matches.append(PossibleMatch(computed, None, is_for_good=self._own.has_key))

    def _add_identical_writes(self, found: Aliases) -> None:
        call = self._call
        origin = self._call.origin
        other = self._other
        callers = [(origin.principal, origin.scope)]
        if other.account not in (None, origin.principal):
            # The program ran under another account, or has only since begun to name its principals.
            has_own_scope = origin.scope != default_scope(origin.principal)
            callers.append((other.account, origin.scope if has_own_scope else default_scope(other.account)))
        for principal, scope in callers:
            anywhere, here = names.identical_keys(call.vault, origin.tenant, principal, scope, self._fingerprint)
            if self._is_same_call and principal == origin.principal and not self._own.has_key:
                found.identical.append((anywhere, here))
            else:
                found.possible_matches.append(PossibleMatch(anywhere, None, is_for_good=self._own.has_key))
                found.maybe_identical.append(here)
        if self._is_certain:
            found.doubts.append(names.doubts_key(call.vault, origin.tenant, origin.scope, other.server, other.name))

    def _operation(self, kind: str, name: str) -> str:
        call = self._call
        other = self._other
        return names.operation_key(call.vault, call.origin.tenant, other.server, other.name, kind, name)


def lookalike(actions: ActionReader, call: Call, aliases: Aliases, duplicate_window: float) -> Record | None:
    """An action of another version that this call may repeat."""
    if aliases is NO_ALIASES:
        return None

    def is_open(earlier: Record) -> bool:
        return earlier.is_unsettled or earlier.state is State.DISPATCHED

    def is_recent(earlier: Record) -> bool:
        return earlier.state in CLAIMED and actions.now - (earlier.ended or earlier.at) < duplicate_window

    # A key that a function gives can change by the day. Once this version has run these arguments, it knows them.
    is_known = call.computed_key is not None and actions.named_by(call.computed_key) is not None
    for possible in aliases.possible_matches:
        earlier = actions.named_by(possible.key)
        if earlier is None or earlier.state not in CLAIMED or possible.fingerprint not in (None, earlier.fingerprint):
            continue
        if is_open(earlier) or (possible.is_for_good and not is_known):
            return earlier
        if earlier.scope == call.origin.scope and is_recent(earlier):
            return earlier
    for key in aliases.maybe_identical:
        earlier = actions.get(actions.identical_writes(key).ran)
        if earlier and (is_open(earlier) or is_recent(earlier)):
            return earlier
    for earlier in map(actions.require, aliases.unsettled):
        is_callers = earlier.principal == call.origin.principal or earlier.by_default or earlier.operations
        if is_open(earlier) and earlier.tenant == call.origin.tenant and is_callers:
            return earlier
    return None
