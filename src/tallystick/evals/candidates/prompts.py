"""Builds what a candidate is asked for each case: system text, a conversation, and attached images or PDFs."""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from tallystick.digest import digest_bytes
from tallystick.documents.cells import as_list
from tallystick.documents.settings import Place
from tallystick.documents.text import read_bytes
from tallystick.errors import InputError
from tallystick.evals.candidates.passages import typed_data
from tallystick.evals.candidates.trajectories import paragraphs_of
from tallystick.evals.datasets.attached import file_mark
from tallystick.evals.datasets.cases import Case
from tallystick.evals.datasets.seals import attachment_name
from tallystick.evals.datasets.tables import as_text
from tallystick.evals.suite.candidate import Candidate, Prompted
from tallystick.evals.suite.templates import Template, Templates

INPUT_KEYS = ("prompt", "system", "messages", "attachments")
MAX_ATTACHMENT_BYTES = 24 * 2**20  # In base64, this fills the API's 32 MB request.

_SEVERAL = re.compile(r"""\.(?:png|jpe?g|gif|webp|pdf)["']?[\s,;|、，]""", re.IGNORECASE)
_SIGNATURES = {
    b"\x89PNG": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF8": "image/gif",
    b"RIFFWEBP": "image/webp",
    b"%PDF": "application/pdf",
}


def media_type_of(data: bytes) -> str | None:
    """Going by content also means that a case cannot have just any file on the machine sent out."""
    start = data[:4] + data[8:12] if data.startswith(b"RIFF") else data[:4]
    return next((kind for signature, kind in _SIGNATURES.items() if start.startswith(signature)), None)


def names_in(cell: Any) -> list[str]:
    """The files that a cell names: one, or a list, which a spreadsheet holds as text."""
    if isinstance(cell, str) and isinstance(listed := typed_data(cell), list):
        cell = listed
    names = (as_text(name).strip().replace("\\", "/") for name in as_list(cell))
    return [name for name in names if name]


class NotSealedError(InputError):
    """Its words hold nothing of a case."""

    is_open = True


class Attachment(msgspec.Struct, frozen=True):
    """A file that is read again when it is sent, so that a suite's images are never all in memory."""

    path: Path
    media_type: str
    digest: str
    unsealed: bytes | None = None
    """The content, if it came out of a sealed holdout and is in no file."""

    def block(self) -> dict[str, Any]:
        data = self.unsealed or read_bytes(self.path, MAX_ATTACHMENT_BYTES)
        if digest_bytes(data) != self.digest:
            raise InputError("the file changed during the run. Run again.", str(self.path))
        source = {"type": "base64", "media_type": self.media_type, "data": base64.b64encode(data).decode()}
        return {"type": "document" if self.media_type == "application/pdf" else "image", "source": source}


class Prompt(msgspec.Struct, frozen=True):
    system: str | None
    turns: list[dict[str, Any]]
    attachments: tuple[Attachment, ...] = ()

    def messages(self) -> list[dict[str, Any]]:
        """The conversation in the Messages API's form, with the attachments ahead of the last user turn's text."""
        if not self.attachments:
            return self.turns
        last = max(index for index, turn in enumerate(self.turns) if turn["role"] == "user")
        content = self.turns[last]["content"]
        if isinstance(content, str):
            content = [{"type": "text", "text": content}] if content.strip() else []
        blocks = [attachment.block() for attachment in self.attachments] + content
        return [*self.turns[:last], {"role": "user", "content": blocks}, *self.turns[last + 1 :]]

    def content(self) -> list[Any]:
        """Everything in the prompt, for a digest."""
        return [self.system, self.turns, [attachment.digest for attachment in self.attachments]]


class Prompts:
    def __init__(self, candidate: Prompted | Candidate, templates: Templates, place: Place) -> None:
        def optional(key: str) -> Template | None:
            source = getattr(candidate, key)
            return None if source is None or isinstance(source, list) else templates.make(source, place[key])

        self._system = optional("system")
        self._prompt = optional("prompt")
        self._conversation = optional("messages")
        turns = candidate.messages if isinstance(candidate.messages, list) else []
        self._turns = [(turn.role, templates.make(turn.content, place["messages"][n])) for n, turn in enumerate(turns)]
        files = [] if candidate.attachments is None else as_list(candidate.attachments)
        self.files = [templates.make(source, place["attachments"]) for source in files]
        self._folder = templates.folder
        self._place = place
        self._attachments: dict[Path, Attachment] = {}
        if not (self._prompt or self._conversation or self._turns or self.files):
            raise place.error('there is nothing to ask. Add a prompt, such as `prompt: "{{ question }}"`.')

    def identity(self) -> dict[str, Any]:
        parts = {"system": self._system, "prompt": self._prompt, "messages": self._conversation}
        fixed = [self._attach(self._folder / each.source, each.source) for each in self.files if each.is_constant]
        return {
            **{key: template.source for key, template in parts.items() if template},
            "turns": [[role, template.source] for role, template in self._turns],
            "attachments": [each.source for each in self.files] + [each.digest for each in fixed],
        }

    def check_against(self, case: Case) -> None:
        if self._prompt and self._prompt.is_constant:
            for name in re.findall(r"\{\s*(\w+)\s*\}", self._prompt.source):
                if name in case.row:
                    raise self._place["prompt"].error(f"{{{name}}} would be sent as it is. Write {{{{ {name} }}}}.")

    def render(self, case: Case) -> Prompt:
        system = [self._system.text(case)] if self._system else []
        turns = [{"role": role, "content": template.text(case)} for role, template in self._turns]
        if self._conversation:
            turns = _conversation(self._conversation.value(case), case)
            while turns and turns[0]["role"] == "system":
                system.append(paragraphs_of(turns.pop(0)["content"]))
        attachments = tuple(attachment for files in self.files for _, attachment in self._attached(files, case))
        if self._prompt:
            turns.append({"role": "user", "content": self._prompt.text(case)})
        asked = [turn["content"] for turn in turns if turn["role"] == "user"]
        if attachments and not asked:
            turns.append({"role": "user", "content": ""})
        elif not attachments and not (asked and as_text(asked[-1]).strip()):
            raise InputError("the prompt is blank for this case. Fill it in, or remove the row.", case.where)
        return Prompt("\n\n".join(system).strip() or None, turns, attachments)

    def marks_of(self, case: Case) -> list[str]:
        """Of the case's own files. One that goes with every case is part of the candidate."""
        return [
            file_mark(name, attachment.digest, case.origin.seal)
            for files in self.files
            if not files.is_constant
            for name, attachment in self._attached(files, case)
        ]

    def _attached(self, files: Template, case: Case) -> list[tuple[str, Attachment]]:
        folder = self._folder if files.is_constant else case.origin.folder
        names = names_in(files.value(case))
        if case.origin.attachments is not None and not files.is_constant:
            return [(name, _from_seal(case.origin.attachments, name, case)) for name in names]
        return [(name, self._attach(folder / name, case.where)) for name in names]

    def _attach(self, path: Path, where: str) -> Attachment:
        if path not in self._attachments:
            try:
                data = read_bytes(path, MAX_ATTACHMENT_BYTES)
            except InputError as error:
                hint = ' Write several as a list: ["a.png", "b.png"].' if _SEVERAL.search(str(path)) else ""
                raise InputError(f"the attachment {path}: {error.message}{hint}", where) from None
            if (media_type := media_type_of(data)) is None:
                raise InputError(f"the attachment {path} is not a PNG, JPEG, GIF, WebP or PDF. Convert it.", where)
            self._attachments[path] = Attachment(path, media_type, digest_bytes(data))
        return self._attachments[path]


def _from_seal(sealed: Mapping[str, bytes], name: str, case: Case) -> Attachment:
    """Never from disk, where anyone could see the file or swap it for an easier one."""
    data = sealed.get(attachment_name(name), b"")
    if (media_type := media_type_of(data)) is None:
        raise NotSealedError(
            "this case's attachment was not sealed with it. Seal again, with --attach FOLDER and a new --out.",
            case.where,
        )
    return Attachment(case.origin.folder / name, media_type, digest_bytes(data), data)


def _conversation(value: Any, case: Case) -> list[dict[str, Any]]:
    try:
        turns = msgspec.json.decode(as_text(value) or "[]", type=list[_Turn])
    except ValueError as error:
        raise InputError(
            f"the conversation cannot be read ({error}). "
            'Write it as a list such as [{"role": "user", "content": "Hello"}].',
            case.where,
        ) from None
    return [
        {"role": turn.role, "content": turn.content if isinstance(turn.content, list) else as_text(turn.content)}
        for turn in turns
    ]


class _Turn(msgspec.Struct):
    role: str
    content: str | int | float | bool | list[dict[str, Any]]

    def __post_init__(self) -> None:
        if self.role not in ("system", "user", "assistant"):
            raise ValueError(f"the role {self.role!r} is not system, user or assistant")
