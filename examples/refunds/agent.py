"""A refund agent's tools, behind the guard. With ANTHROPIC_API_KEY set, run it with a request for Claude to handle."""

import sys
import uuid
from pathlib import Path

import shop

from tallystick import Action, Guard, NotApplied, Preview, Readback, current_action

guard = Guard(Path(__file__).with_name("tallystick.yaml"))


@guard.tool(effect="read")
def get_order(order_id: str) -> dict:
    """Look up an order's total, and how much of it was refunded."""
    return shop.order(order_id)


def show(action: Action) -> Preview:
    order = shop.order(action.args["order_id"])
    left = order["cents"] - order["refunded"]
    return Preview(
        f"Refund {action.args['cents']} of the {left} cents left on {order['id']}", snapshot=order["refunded"]
    )


def look(action: Action) -> Readback:
    found = shop.find_refund(action.idempotency_key)
    if found is None:
        return Readback.absent()
    return Readback.match(found) if found["cents"] == action.args["cents"] else Readback.mismatch(found)


def cancel(action: Action) -> None:
    shop.cancel_refund(action.idempotency_key)


@guard.tool(key="ticket_id", resource="order_id", preview=show, readback=look, compensate=cancel, settles_within="1s")
def refund(ticket_id: str, order_id: str, cents: int) -> dict:
    """Refund part or all of an order. Each support ticket gets one refund."""
    action = current_action()
    try:
        return shop.refund(order_id, cents, action.idempotency_key, refunded_so_far=action.snapshot)
    except shop.ShopRefused as refusal:
        raise NotApplied(str(refusal)) from None


def serve(request: str) -> str:
    """Handles one request, in production."""
    import anthropic

    shop.open_shop()
    runner = guard.tool_runner(
        anthropic.Anthropic(),
        scope=f"chat-{uuid.uuid4()}",
        model="claude-sonnet-5-6",
        max_tokens=8000,
        system=Path(__file__).with_name("system.md").read_text(encoding="utf-8"),
        messages=[{"role": "user", "content": request}],
    )
    return "".join(block.text for block in runner.until_done().content if block.type == "text")


if __name__ == "__main__":
    print(serve(" ".join(sys.argv[1:]) or "Ticket T9: refund order A3 in full."))
