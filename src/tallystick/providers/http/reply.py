"""Reads an app's response. Only a whole one, with no error in it and a value at each path, becomes a `Reply`."""

from __future__ import annotations

import math
from typing import Any

from tallystick.documents.nesting import decode_json
from tallystick.documents.settings import Place
from tallystick.evals.candidates import envelopes
from tallystick.evals.candidates.calls import CallFailed, Next, http_failure
from tallystick.evals.candidates.code.builds import is_name
from tallystick.evals.candidates.passages import read_passages
from tallystick.evals.candidates.replies import STOP_REASONS, ErrorKind, InfraError, Reply
from tallystick.evals.datasets.tables import Row, as_text
from tallystick.evals.datasets.tables.paths import ABSENT, steps_of, value_at
from tallystick.evals.suite.http import Http, HttpVersion
from tallystick.providers.http import streams
from tallystick.providers.http.secrets import RequestSecrets
from tallystick.providers.http.transport import AppResponse

WHOLE = "$"
_QUOTED = 300
_FAILED = ("error", "failed", "response.failed", "abort")
_USUAL_STOPS = ("choices.0.finish_reason", "delta.stop_reason", "done_reason", "finishReason")
"""As OpenAI, Anthropic, Ollama and the AI SDK give them."""
_MAY_HAVE_NO_TEXT = ("refusal", "max_tokens", "tool_use")


class ReplyReader:
    def __init__(self, http: Http, place: Place, secrets: RequestSecrets) -> None:
        version = HttpVersion(path=http.version) if isinstance(http.version, str) else http.version
        if version is not None and bool(version.header) == bool(version.path):
            raise place["version"].error("give either a `header` or a `path`.")
        if http.done == {}:
            raise place["done"].error("say what the last event holds, as in `{type: end}`.")
        self._http = http
        self._version = version
        self._secrets = secrets

    def read(self, response: AppResponse) -> tuple[Reply, Any]:
        """The reply, and the id that the app gave the conversation. Raises `CallFailed`."""
        if response.status not in (200, 201):
            said = self._quoted(response.body.decode(errors="replace"))
            fix = " Check `url`, and the key in `headers`." if response.status in (401, 403, 404) else ""
            failure = http_failure(response.status, f"HTTP {response.status}: {said}{fix}", response.headers)
            failure.is_model_missing = False  # What an app passes on is not the API's own word.
            raise failure
        text = self._decoded(response)
        if stream_format := self._http.stream or streams.FORMATS.get(response.media_type):
            documents, pieces = self._events(text, stream_format)
        else:
            documents = [self._document(text, response)]
            pieces = _values(documents, self._http.output)
        stop_reason = self._stop_reason(documents, is_streamed=bool(stream_format))
        if not pieces and stop_reason not in _MAY_HAVE_NO_TEXT:
            raise self._missing(documents, self._http.output, "output")
        answer, context = self._secrets.out_of_answer([self._answer(pieces), self._context(documents)])
        reply = Reply(
            answer,
            stop_reason,
            cost=self._cost(documents),
            context=context,
            version=self._version_in(documents, response),
        )
        path = self._http.conversation_id
        return reply, self._last(documents, path, "conversation_id") if path else None

    def _decoded(self, response: AppResponse) -> str:
        # Server-sent events are always UTF-8, though a servlet container may label them ISO-8859-1.
        charset = None if streams.FORMATS.get(response.media_type) == "sse" else response.charset
        try:
            return response.body.decode(charset or "utf-8").removeprefix("\ufeff")
        except (ValueError, LookupError):
            raise CallFailed("parser", "the reply is not text in the encoding that it names", Next.RETRY) from None

    def _document(self, text: str, response: AppResponse) -> Any:
        try:
            data = decode_json(text)
        except ValueError:
            is_page = text.lstrip().lower().startswith(("<!doctype html", "<html"))
            is_text = text.strip() and not is_page and not response.media_type.endswith("json")
            if self._http.output == WHOLE and is_text:
                return text
            raise self._failure("parser", "the reply is not JSON", text) from None
        self._refuse_error(data)
        return text if self._http.output == WHOLE and not response.media_type.endswith("json") else data

    def _events(self, text: str, stream_format: str) -> tuple[list[Any], list[Any]]:
        """What each event holds, and the pieces of the answer."""
        done = self._http.done
        has_ended = done == "close"
        documents = []
        pieces: list[Any] = []
        for event in streams.events_in(text, stream_format):
            if event.name in _FAILED:
                raise self._failure("api", "the stream has an error", event.text)
            is_marker = event.text.strip() in ("", streams.DONE)
            try:
                data = None if is_marker else decode_json(event.text)
            except ValueError:
                if self._http.output != WHOLE and not event.name:
                    raise self._failure("parser", "an event of the stream is not JSON", event.text) from None
                data = None
            self._refuse_error(data)
            is_last = streams.is_last(event, data, done if isinstance(done, dict) else None)
            has_ended |= is_last
            if self._http.output != WHOLE:
                documents.append(data)
                own = [] if streams.is_aside(event, data) else _values([data], self._http.output)
                repeats_all = is_last and own and pieces and _joined(own) == _joined(pieces)
                if not repeats_all:
                    pieces += own
            elif not is_last and event.name in ("", "message") and event.text != streams.DONE:
                documents.append(event.text)
                pieces.append(event.text)
        if not has_ended:
            problem = "the stream ended with no last event. If it was whole, say how it ends with `done`"
            raise CallFailed("api", problem, Next.RETRY)
        return documents, pieces

    def _refuse_error(self, data: Any) -> None:
        """An app that fails often says so under HTTP 200, and beside an apology at the answer's path."""
        if not isinstance(data, dict):
            return
        answers_in = steps_of(self._http.output.removeprefix("$."))[0]
        fields = {key: value for key, value in data.items() if key != answers_in}
        if (
            fields.get("error")
            or fields.get("errors")
            or any(fields.get(key) in _FAILED for key in ("type", "event", "status"))
            or any(fields.get(key) is False for key in ("ok", "success"))
        ):
            raise self._failure("api", "the reply is an error", as_text(data))

    def _answer(self, pieces: list[Any]) -> str:
        text = _joined(pieces)
        if envelopes.error_in(text):
            raise self._failure("api", "the answer is an API's error", text)
        return text

    def _stop_reason(self, documents: list[Any], *, is_streamed: bool) -> str | None:
        if path := self._http.stop_reason:
            said = as_text(self._last(documents, path, "stop_reason"))
        elif is_streamed:
            said = _usual_stop_reason(documents)
        else:
            said = self._envelopes_stop_reason(documents[0]) or _usual_stop_reason(documents)
        reason = envelopes.OPENAI_STOP_REASONS.get(said.replace("-", "_"), said)  # The AI SDK has `tool-calls`.
        if reason and reason not in STOP_REASONS:
            # Under another name, a reply that was cut off would be graded as whole.
            raise self._failure("api", "the reply ended for an unknown reason", reason)
        return reason or None

    def _envelopes_stop_reason(self, data: Any) -> str:
        """Where the app answers in the form of a model's API."""
        try:
            # Masked first, since what is wrong with an envelope is quoted only in part.
            opened = envelopes.opened(self._secrets.out_of_answer(data))
        except ValueError:
            raise self._failure("parser", "the reply cannot be read", as_text(data)) from None
        if isinstance(opened, InfraError):
            raise self._failure("api", "the reply is not a whole answer", as_text(data))
        return (opened and opened.stop_reason) or ""

    def _context(self, documents: list[Any]) -> list[Any] | None:
        if (path := self._http.context) is None:
            return None
        found = _values(documents, path)
        if not found:
            raise self._missing(documents, path, "context")
        # A stream may give passages one by one, or repeat them all in each event.
        distinct = {as_text(each): each for each in found}
        return [passage for each in distinct.values() for passage in read_passages(each) or ()]

    def _cost(self, documents: list[Any]) -> float | None:
        if (path := self._http.cost) is None:
            return None
        said = as_text(self._last(documents, path, "cost"))
        try:
            cost = float(said)
        except ValueError:
            cost = math.nan
        if not 0 <= cost < math.inf:
            raise self._failure("parser", "the cost is not a number of US dollars", said, Next.GIVE_UP)
        return cost

    def _version_in(self, documents: list[Any], response: AppResponse) -> str | None:
        if self._version is None:
            return None
        if header := self._version.header:
            if (said := response.headers.get(header)) is None:
                raise CallFailed("parser", f"the reply has no header {header}. Check `version`.", Next.GIVE_UP)
        else:
            said = as_text(self._last(documents, self._version.path or "", "version"))
        if not is_name(said.strip()):
            raise self._failure("parser", "the version is not one short line", said, Next.GIVE_UP)
        return str(self._secrets.out_of_answer(said.strip()))

    def _last(self, documents: list[Any], path: str, key: str) -> Any:
        if found := _values(documents, path):
            return found[-1]
        raise self._missing(documents, path, key)

    def _missing(self, documents: list[Any], path: str, key: str) -> CallFailed:
        sample = next((as_text(each) for each in documents if each is not None), "")
        return self._failure("parser", f"the reply has nothing at {path}, which `{key}` names", sample, Next.GIVE_UP)

    def _failure(self, kind: ErrorKind, problem: str, said: str, then: Next = Next.RETRY) -> CallFailed:
        return CallFailed(kind, f"{problem}: {self._quoted(said)}", then)

    def _quoted(self, said: str) -> str:
        """Masked before it is cut, or the start of a secret would be left."""
        shown = self._secrets.out_of_error(said)[:_QUOTED].encode(errors="replace").decode()
        return " ".join(shown.split()) or "(nothing)"


def _usual_stop_reason(documents: list[Any]) -> str:
    """Some servers give a blank one in each event until the last."""
    reasons = (as_text(each) for path in _USUAL_STOPS for each in _values(documents, path))
    reason = next(filter(None, reasons), "")
    if reason == "stop" and any(_values(documents, "choices.0.delta.refusal")):
        return "refusal"
    return reason


def _joined(pieces: list[Any]) -> str:
    return "".join(map(as_text, pieces))


def _values(documents: list[Any], path: str) -> list[Any]:
    """What each document has at the path. Null counts as nothing."""
    inside = "reply" if path == WHOLE else f"reply.{path.removeprefix('$').removeprefix('.')}".replace(".[", "[")
    found = (value_at(Row(reply=each), inside) for each in documents)
    return [each for each in found if each is not ABSENT and each is not None]
