"""What a model is told when the server's own reply is not the whole truth."""

from __future__ import annotations

from tallystick.guard.actions.action import Action
from tallystick.guard.execution.answers import Outcome
from tallystick.guard.tools.credentials import in_outcome
from tallystick.proxy.protocol import frames
from tallystick.proxy.protocol.frames import Frame, Json
from tallystick.proxy.tools.expressions import reply_view
from tallystick.proxy.transports.link import Lost

ABOUT = "tallystick/action"


def refusal(request: Frame, text: str, action: Action | None = None, code: str = "") -> Frame:
    """A result and not a protocol error, so that it reaches the model."""
    return _noted(request, {"content": [], "isError": True}, text, action, code)


def failed(request: Frame, reply: Frame | None, text: str, action: Action, code: str) -> Frame:
    """What the guard says of a call, together with the server's own error if there was one."""
    if reply is None or (isinstance(reply, Lost) and not reply.status) or not (reply.error or reply.result):
        return refusal(request, text, action, code)
    reply = without_credentials(reply)
    if reply.error:
        return reply.edited(["error", "message"], f"{reply.error.get('message')}\n{text}")
    if not reply.failed:
        return refusal(request, f"{text}\nThe server had answered: {_said(reply)}", action, code)
    # Claude Code shows structured content in place of the text.
    result = {key: value for key, value in reply.result.items() if key != "structuredContent"}
    if "structuredContent" in reply.result and not result.get("content"):
        result["content"] = [_text(frames.encoded(reply.result["structuredContent"]).decode())]
    return _noted(request, result, text, action, code)


def succeeded(request: Frame, reply: Frame | None, outcome: Outcome, definition: Json) -> Frame:
    """`reply` is None where this delivery sent nothing."""
    action, notes = outcome.action, []
    if reply is None:
        notes.append(f"[Replay: this already ran as action {action.id}, and was not run again.]")
    if action.awaits_readback:
        notes.append("[The tool reports this. It could not be checked against the outside system yet.]")
    if not outcome.recovered and isinstance(outcome.result, dict):
        if reply is not None and not notes:
            return reply
        return _noted(request, outcome.result, " ".join(notes), action, "" if reply else "replayed")
    notes.append("[It happened, but the tool's own result was lost. Do not repeat it.]")
    if reply is not None and reply.failed:
        notes.append(f"The call itself ended with: {_said(reply)}")
    # A client rejects a success that lacks the structured content which the tool promises.
    result = {"content": [], "isError": definition.get("outputSchema") is not None}
    return _noted(request, result, " ".join(notes), action, "recovered")


def without_credentials(reply: Frame) -> Frame:
    """A server's error often quotes the URL that it called, key and all. One that does not keeps its bytes."""
    if not reply.failed:
        return reply
    for path in (("error", "message"), ("result", "content"), ("result", "structuredContent")):
        said = frames.member(reply.body, path[0]).get(path[1])
        if (shown := in_outcome(said)) != said:
            reply = reply.edited(path, shown)
    return reply


def _said(reply: Frame) -> str:
    return f"{in_outcome(reply_view(reply)['text']):.2000}"


def _noted(request: Frame, result: Json, text: str, action: Action | None, code: str) -> Frame:
    content = frames.items(result, "content")
    about = ({"id": action.id, "state": action.state} if action else {}) | ({"code": code} if code else {})
    if request.params.get("task") is not None:  # Its client reads any result as a task.
        refused = frames.failure(request.id, frames.INVALID_REQUEST, text)
        return refused.edited(["error", "data"], {ABOUT: about})
    result = result | {"content": [*content, _text(text)], "_meta": frames.member(result, "_meta") | {ABOUT: about}}
    return frames.success(request.id, result | {"resultType": "complete"} if frames.VERSION in request.meta else result)


def _text(text: str) -> Json:
    return {"type": "text", "text": text}
