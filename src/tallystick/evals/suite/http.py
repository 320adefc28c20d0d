"""What a suite says about an app behind a URL."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, Literal

from tallystick.documents.settings import Settings

APP_RETRIES = 3
_TAG = re.compile(r"\{\{.*?\}\}", re.DOTALL)
_CODE = re.compile(r"\{[{%].*?[%}]\}", re.DOTALL)
_NOT_ASKED = re.compile(r"\{\{\s*(conversation_id|system)\s*\}\}")


class HttpVersion(Settings, frozen=True, kw_only=True):
    """Where each reply of an app says which version gave it.

    Fields:
        header, path: The name of a header, or a path in the reply's JSON. Give one of them.

    Example:
        HttpVersion(header="x-build")
    """

    header: str | None = None
    path: str | None = None


class Http(Settings, frozen=True, kw_only=True):
    """An app behind a URL. `${NAME}` in the request is a secret from the environment, and is never stored.

    Fields:
        url, headers, body: The request. Each text in them is a template, and the body is sent as JSON.
        method: By default "POST", or "GET" where there is no body.
        output: The path of the answer in the reply's JSON, or in each event of a stream. "$" is the whole of it.
        context, cost, stop_reason: The paths of what was retrieved, of the US dollars spent, and of why it ended.
        conversation_id: The path of the id that the app gives a conversation, for its next turn.
        version: An `HttpVersion`, or a path. It is part of the candidate's identity.
        stream: "sse" or "ndjson". By default the reply's content type decides.
        done: What the last event of a stream holds, as `{type: end}`, or "close" for a stream that just ends.

    Example:
        Candidate(http=Http(url="https://staging.example.com/chat", body={"message": "{{ question }}"}, output="text"))
    """

    url: str
    method: Literal["GET", "POST", "PUT", "PATCH"] | None = None
    headers: dict[str, str] | None = None
    body: dict[str, Any] | list[Any] | None = None
    output: str
    context: str | None = None
    cost: str | None = None
    stop_reason: str | None = None
    conversation_id: str | None = None
    version: str | HttpVersion | None = None
    stream: Literal["sse", "ndjson"] | None = None
    done: Literal["close"] | dict[str, Any] | None = None


def inputs_in(http: Http) -> dict[str, str]:
    """The `prompt` or `messages` that a request implies, for judges, a baseline and the stored case."""
    sent = [*_templates_in(http.body, ""), *(("", tag) for tag in _TAG.findall(http.url))]
    in_headers = list(_templates_in(http.headers, ""))
    code = " ".join(_CODE.findall(" ".join(source for _, source in [*sent, *in_headers])))
    # The request gets these two back from what is asked, so nothing may be put around them here.
    for name in ("messages", "prompt"):
        if re.search(rf"(?<![\w.'\"]){name}\b", code):
            return {name: "{{ " + name + " }}"}
    asked = _about_the_case(sent) or _about_the_case(in_headers)
    if len(asked) == 1:
        return {"prompt": asked[0][1]}
    lines = [f"{name}: {source}" if name else source for name, source in asked]
    return {"prompt": "\n".join(lines)} if lines else {}


def _about_the_case(found: list[tuple[str, str]]) -> list[tuple[str, str]]:
    rest = [(name, _NOT_ASKED.sub("", source)) for name, source in found]
    return [(name, source) for name, source in rest if _CODE.search(source)]


def _templates_in(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _templates_in(each, str(key))
    elif isinstance(value, list):
        for each in value:
            yield from _templates_in(each, name)
    elif isinstance(value, str) and ("{{" in value or "{%" in value):
        yield name, value
