"""Turns conversations into a seeded sample of distinct, masked cases.

A case is a conversation up to one of the assistant's turns, and that turn is its logged reply.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Literal

from tallystick.errors import InputError
from tallystick.evals.candidates.trajectories import text_of
from tallystick.evals.conversations.conversation import ASIDE, LoggedConversation, Message, blocks_in
from tallystick.evals.conversations.masking import ConversationMasker, FindSecrets
from tallystick.evals.datasets.normalise import label
from tallystick.evals.datasets.tables import as_text, column_key

WhichTurn = Literal["last", "first", "any"]

COLUMNS = ("id", "messages", "last_message", "reply", "tool_calls", "tool_names", "model", "source", "added")
_CONTENTS = ("text", "input", "content")
"""The fields of a block that hold what was said."""


@dataclass
class CaseSample:
    rows: list[dict[str, Any]] = field(default_factory=list)
    tools: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Those that the cases' requests offered or their conversations called, by name."""
    read: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    masked: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class _Cut:
    conversation: LoggedConversation
    asked: list[Message]
    reply: Message | None


@dataclass(frozen=True)
class CaseSampler:
    """With no `find_secrets`, nothing at all is masked."""

    size: int
    seed: int
    turn: WhichTurn
    today: date
    find_secrets: FindSecrets | None
    keep: Sequence[str] = ()

    def __post_init__(self) -> None:
        for path in self.keep:
            if column_key(_column_of(path)) in COLUMNS:
                raise InputError(f"--keep {path}: every case has a column of that name already. Leave the option out.")

    def sample(self, conversations: Iterable[LoggedConversation]) -> CaseSample:
        sample = CaseSample()
        cuts = self._distinct(conversations, sample)
        ids = set()
        # Ranked by content, the sample does not depend on the order of files, and changes little as a log grows.
        ranked = sorted(cuts, key=lambda key: _hash(f"{self.seed}:{key}"))
        for taken, key in enumerate(ranked):
            if len(sample.rows) == self.size:
                sample.skipped["are outside the sample"] = len(ranked) - taken
                break
            masker = self._masker(cuts[key])
            row = self._row(cuts[key], masker)
            if row["id"] in ids:
                sample.skipped["differ from another only in what is masked"] += 1
                continue
            ids.add(row["id"])
            sample.rows.append(row)
            if masker:
                sample.masked += masker.counts
            _add_tools(sample.tools, cuts[key].conversation, masker)
        for path in self.keep:
            if cuts and not any(path in cut.conversation.kept for cut in cuts.values()):
                raise InputError(f"--keep {path}: no record has that field. Check its spelling.")
        return sample

    def _distinct(self, conversations: Iterable[LoggedConversation], sample: CaseSample) -> dict[str, _Cut]:
        """By what is asked. A log of requests has a conversation once for each turn, and only the longest counts."""
        wholes: list[tuple[str, _Cut]] = []
        continued: set[str] = set()
        for conversation in conversations:
            sample.read += 1
            if (cut := self._cut(conversation)) is None:
                sample.skipped["have no user's turn to answer"] += 1
                continue
            *beginnings, whole = _chain(conversation.messages)
            continued.update(beginnings)
            wholes.append((whole, cut))
        cuts: dict[str, _Cut] = {}
        # Of equal questions, one with a reply is kept.
        for whole, cut in sorted(wholes, key=lambda each: (each[1].reply is None, each[0])):
            key = _key(cut.conversation.system, cut.asked)
            if whole in continued:
                sample.skipped["are the beginning of a longer one"] += 1
            elif cuts.setdefault(key, cut) is not cut:
                sample.skipped["repeat another"] += 1
        return cuts

    def _cut(self, conversation: LoggedConversation) -> _Cut | None:
        messages = conversation.messages
        ends = [index + 1 for index, message in enumerate(messages) if message["role"] == "user"]
        if len(ends) > 1 and ends[-1] == len(messages) and not conversation.awaits_reply:
            ends.pop()  # A goodbye, or a last result, that nothing answered.
        if not ends:
            return None
        drawn = int(_hash(f"{self.seed}:{as_text(messages[: ends[0]])}"), 16) % len(ends)
        end = ends[{"first": 0, "last": -1, "any": drawn}[self.turn]]
        return _Cut(conversation, messages[:end], messages[end] if end < len(messages) else None)

    def _masker(self, cut: _Cut) -> ConversationMasker | None:
        if self.find_secrets is None:
            return None
        conversation = cut.conversation
        blocks = [block for message in conversation.messages for block in blocks_in(message)]
        said = [block[key] for block in blocks for key in _CONTENTS if key in block]
        return ConversationMasker([conversation.system, conversation.kept, *said], self.find_secrets)

    def _row(self, cut: _Cut, masker: ConversationMasker | None) -> dict[str, Any]:
        def masked(value: Any) -> Any:
            return masker.masked(value) if masker else value

        def masked_blocks(message: Message | None) -> list[dict[str, Any]]:
            return [
                block | {key: masked(block[key]) for key in _CONTENTS if key in block} for block in blocks_in(message)
            ]

        conversation = cut.conversation
        system = masked(conversation.system)
        asked = [{"role": message["role"], "content": masked_blocks(message)} for message in cut.asked]
        reply = masked_blocks(cut.reply)
        calls = [{"name": block["name"], "input": block["input"]} for block in reply if block["type"] == "tool_use"]
        leading = [{"role": "system", "content": system}] if system else []
        kept = masked(conversation.kept)
        return {
            # Made from the masked text, so that the id cannot confirm a guess at a masked value.
            "id": _key(system, asked)[:12],
            "messages": leading + [_plain(message) for message in asked],
            "last_message": _last_typed(asked),
            "reply": text_of(reply) if cut.reply else None,
            "tool_calls": calls if cut.reply else None,
            "tool_names": [call["name"] for call in calls] if cut.reply else None,
            "model": conversation.model,
            "source": masked(conversation.source),
            "added": (conversation.day or self.today).isoformat(),
            **{_column_of(path): kept.get(path) for path in self.keep},
        }


def _column_of(path: str) -> str:
    """A kept field's column, which a template can name."""
    return path.replace(".", "_")


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _chain(messages: list[Message]) -> list[str]:
    """A digest of each beginning. The system text is left out, since a clock in it changes with each request."""
    digests = [""]
    for message in messages:
        digests.append(_hash(digests[-1] + as_text(message)))
    return digests[1:]


def _key(system: str, asked: list[Message]) -> str:
    """Equal for texts that differ only in case, width or padding."""
    blocks = [block for message in asked for block in blocks_in(message)]
    return _hash(as_text([system, *(label(block["text"]) if "text" in block else block for block in blocks)]))


def _plain(message: Message) -> Message:
    match message["content"]:
        case [{"type": "text", "text": text}]:
            return {"role": message["role"], "content": text}
    return message


def _last_typed(asked: list[Message]) -> str:
    texts = [block.get("text") for message in asked if message["role"] == "user" for block in blocks_in(message)]
    return next((text for text in reversed(texts) if text and not text.lstrip().startswith(ASIDE)), "")


def _add_tools(
    tools: dict[str, dict[str, Any]], conversation: LoggedConversation, masker: ConversationMasker | None
) -> None:
    """A tool that is called and never declared gets the arguments that its calls had."""
    for tool in conversation.tools:
        description = masker.masked_text(tool["description"]) if masker else tool["description"]
        tools[tool["name"]] = tool | {"description": description}
    for message in conversation.messages:
        for call in (block for block in blocks_in(message) if block["type"] == "tool_use"):
            inferred = {"name": call["name"], "input_schema": {"type": "object", "properties": {}}}
            tool = tools.setdefault(call["name"], inferred)
            if "description" not in tool:
                names = map(masker.masked_text, call["input"]) if masker else call["input"]
                tool["input_schema"]["properties"] |= {name: {} for name in names}
