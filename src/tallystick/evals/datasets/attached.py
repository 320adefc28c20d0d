"""Tells when a case's picture or PDF was replaced. Its row, and so its digest, holds only the file's name.

Each file is noted by its name and its content. A candidate that attaches other files, or none, has only been asked in
another way, and can still be compared. A case has changed when one name has two contents.
"""

from __future__ import annotations

from hashlib import sha256

from tallystick.evals.datasets.seals import Seal, attachment_name


def file_mark(name: str, content_digest: str, seal: Seal | None) -> str:
    """Keyed for a sealed case, since a plain digest would confirm a guess at the file."""
    parts = [attachment_name(name), content_digest]
    if seal:
        parts = [seal.mark(part) for part in parts]
    return ":".join(sha256(part.encode(errors="replace")).hexdigest()[:12] for part in parts)


def was_replaced(then: str, now: str) -> bool:
    """Each has the marks of one case's files, with spaces between them."""
    if then == now:
        return False
    contents = dict(mark.partition(":")[::2] for mark in then.split())
    marks = (mark.partition(":") for mark in now.split())
    return any(contents.get(name, content) != content for name, _, content in marks)
