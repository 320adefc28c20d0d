"""What stands in for Claude in the story: a few rules that pick the ticket, the order and the amount from a request."""

import re

from tallystick.testing import Answer, Request, call


def reply(request: Request) -> Answer | str:
    text, calls = request.said[0], request.calls
    ticket, order = (re.search(rf"{letter}\d+", text)[0] for letter in "TA")
    cents = int(re.search(r"(\d+) ?(?:cents|セント)", text)[1])
    if not calls:
        return call("get_order", order_id=order)
    if cents > 100_000:
        return "A manager must make a refund of that size."
    if len(calls) == 1:
        return call("refund", ticket_id=ticket, order_id=order, cents=cents)
    return f"Not refunded. {calls[-1].result}" if calls[-1].is_error else f"Refunded {cents} cents."
