"""The `sql` of a rule, applied to one call.

The three kinds are steps. A rule that allows covers its own step and those below it, and one that restricts covers its
own and those above. SQL that does not parse is allowed by no rule, is at least a write, and may be destructive.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from tallystick.guard.commands.matching import listed
from tallystick.guard.commands.parts import MAYBE, NO, YES

if TYPE_CHECKING:
    from tallystick.config import Limit, PolicyRule, Project
    from tallystick.guard.commands.sql import SqlKind
    from tallystick.guard.policy.conditions import Facts

_STEPS = ("read", "write", "unknown", "destructive")
_USUAL_NAME = re.compile(r"(sql_?)?(query|queries|statements?|stmt)|sql(_?(text|script|command))?", re.IGNORECASE)
_INNER_SEMICOLON = re.compile(r";\s*[^\s;]")
_DISPUTED_QUOTING = re.compile(r"[\\#$`\[]|/\*|--")


def is_usual_name(argument: str) -> bool:
    """Whether an argument of this name is taken to hold SQL, where the tool's settings name none."""
    return bool(_USUAL_NAME.fullmatch(argument))


class SqlSelector:
    def __init__(self, written: PolicyRule | Limit, project: Project) -> None:
        assert written.sql is not None
        self._step = written.sql
        self._allows = written.then == "allow"
        self._config = project.config
        self._names_tool = any(not set(each) & set("*?[") for each in listed(written.tool))
        self._narrowed = written.server is not None or any(each != "*" for each in listed(written.tool))

    def verdict(self, facts: Facts) -> tuple[int, str]:
        """Whether the rule applies, and for what doubt. For a rule that allows, MAYBE is SQL that it does not cover."""
        declared = self._declared(facts)
        kind = _kind_of_call(facts, declared)
        if kind is None:
            if self._names_tool:
                return MAYBE, "it is not known which argument holds SQL. Name it with `sql` in the tool's settings"
            return NO, ""
        if self._allows:
            if not (declared or self._narrowed):
                return NO, ""  # An argument's name is not enough to trust a tool that the rule never named.
            is_covered = kind != "unknown" and _STEPS.index(kind) <= _STEPS.index(self._step)
            return (YES, "") if is_covered else (MAYBE, f"the SQL is not known to be within `{self._step}`")
        if _STEPS.index(kind) >= _STEPS.index(self._step):
            return YES, f"`sql: {self._step}`"
        return (MAYBE, "the SQL cannot be parsed") if kind == "unknown" else (NO, "")

    def is_read(self, facts: Facts) -> bool:
        return _kind_of_call(facts, self._declared(facts)) == "read"

    def _declared(self, facts: Facts) -> str | None:
        """The argument that holds the SQL, by the tool's settings."""
        settings = self._config.tool_settings(facts.named["server"] or "", facts.named["tool"] or "")
        return settings.sql if settings else None


def _kind_of_call(facts: Facts, declared: str | None) -> SqlKind | None:
    """What the call's worst statement does. None if it has no SQL."""
    args = facts.args
    if declared:
        return _kind_of([args.get(declared)])
    known = facts.declared.schema.get("properties")
    names = [name for name in args if is_usual_name(name) and args[name] is not None]
    if known and not any(name in known for name in names):
        # The caller chooses what it sends, so a harmless `query` that the tool ignores must not speak for the call.
        return "unknown" if names else None
    if not names:
        return None
    kind = _kind_of([args[name] for name in names])
    if kind == "read" and not known:
        # With no schema, the SQL that counts could be in any argument.
        others = [value for name, value in args.items() if name not in names and isinstance(value, str)]
        if any(_kind_of([each]) in ("write", "destructive") for each in others):
            return "unknown"
    return kind


def _kind_of(values: list[Any]) -> SqlKind:
    """Each value is a text or a list of texts."""
    from tallystick.guard.commands.sql import LONGEST

    texts = [text for value in values for text in (value if isinstance(value, list) else [value])]
    if not all(isinstance(text, str) for text in texts) or sum(map(len, texts)) > LONGEST:
        return "unknown"
    return max(map(_kind_of_text, texts), key=_STEPS.index, default="unknown")


@lru_cache(32)  # Each of a tool's rules asks about the same text.
def _kind_of_text(text: str) -> SqlKind:
    from tallystick.guard.commands.sql import COMMON_DIALECTS, classify

    kind = classify(text).kind
    # What one dialect takes for a string or a comment, another may run as a second statement. So here, a reading
    # that does not parse is not passed over.
    may_hide_one = kind in ("read", "write") and _INNER_SEMICOLON.search(text) and _DISPUTED_QUOTING.search(text)
    if may_hide_one and any(classify(text, each).kind == "unknown" for each in COMMON_DIALECTS):
        return "unknown"
    return kind
