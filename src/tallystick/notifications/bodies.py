"""What a message says. It is built from what people may be shown of an action, so no sensitive value can reach it."""

from __future__ import annotations

import html
from typing import Any

import msgspec

from tallystick.config.channels import Channel, Topic
from tallystick.documents.printing import one_line
from tallystick.guard.actions import timeline
from tallystick.guard.actions.outbox import Message
from tallystick.guard.actions.records import Record
from tallystick.guard.registry import Registry
from tallystick.notifications.links import link_to

MAX_TEXT = 2000
MAX_ARGUMENT_BYTES = 12_000
_SLACK_TEXT = 500
"""Escaping can make it five times as long, and Slack refuses a section over 3,000 characters."""

_HEADINGS: dict[Topic, str] = {
    "pending": "An action is waiting for approval",
    "escalated": "An approval is overdue",
    "unverified": "An action's outcome is not verified",
    "mismatch": "The outside system does not show what an action should have done",
    "recovery_failed": "An action could not be undone",
    "suspended": "A release is suspended",
    "approved": "An action was approved",
    "rejected": "An action was rejected",
    "finished": "An action that asked for approval has ended",
}
_SLACK_LINES = {
    "suite": "Suite",
    "tool": "Tool",
    "server": "Server",
    "state": "State",
    "preview": "Preview",
    "args": "Arguments",
    "reason": "Reason",
    "principal": "For",
    "tenant": "Tenant",
    "owner": "Waits for",
    "deadline": "Deadline",
}


def body_of(registry: Registry, channel: Channel, message: Message, record: Record | None) -> bytes:
    """With no `record`, the message is about a release."""
    if record is None:
        kind = "release"
        data: dict[str, Any] = dict(message.facts or {})
        command = "tallystick release list"
    else:
        kind = "action"
        data = _of_action(registry, channel, record)
        command = f"tallystick actions show {record.id}"
    if channel.format == "slack":
        return msgspec.json.encode(_for_slack(message.topic, data, command))
    timestamp = timeline.iso(message.at + message.lag)
    return msgspec.json.encode({"type": f"{kind}.{message.topic}", "timestamp": timestamp, "data": data})


def _of_action(registry: Registry, channel: Channel, record: Record) -> dict[str, Any]:
    data = timeline.summary(registry, record) | {"digest": registry.actions.action(record).digest}
    if channel.details:
        data |= _details(registry, record)
    data["link"] = link_to(registry, channel, record.id)
    return data


def _details(registry: Registry, record: Record) -> dict[str, Any]:
    shown = timeline.whole(registry, record)
    size = len(msgspec.json.encode(shown["args"]))
    return {
        "reason": one_line(registry.actions.action(record).reason, MAX_TEXT) or None,
        "preview": shown["preview"] and one_line(str(shown["preview"]["summary"]), MAX_TEXT),
        "args": shown["args"] if size <= MAX_ARGUMENT_BYTES else f"[{size:,} bytes]",
    }


def _for_slack(topic: Topic, data: dict[str, Any], command: str) -> dict[str, Any]:
    """Slack reads markup in `text` and in `mrkdwn` objects. Only our own words go there."""
    heading = _HEADINGS[topic]
    route = f"`{command}`"
    if "link" in data:
        route = f"<{html.escape(data['link'], quote=False)}|Open it>, or run {route}"
    lines = [f"{title}: {_as_text(data[key])}" for key, title in _SLACK_LINES.items() if data.get(key)]
    return {
        "text": f"{heading}: {data['id']}",
        "unfurl_links": False,
        "unfurl_media": False,
        "blocks": [
            {"type": "header", "text": {"type": "plain_text", "text": heading}},
            *({"type": "section", "text": {"type": "plain_text", "text": line, "emoji": False}} for line in lines),
            {"type": "context", "elements": [{"type": "mrkdwn", "text": route, "verbatim": True}]},
        ],
    }


def _as_text(value: Any) -> str:
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return html.escape(one_line(text, _SLACK_TEXT), quote=False)
