"""An approval, a lost response and an undo. The tool calls are scripted in place of a model's; the rest is real."""

import itertools
import shutil
from pathlib import Path

import shop

shutil.rmtree(Path(__file__).parent / ".tallystick", ignore_errors=True)

from agent import guard  # noqa: E402 - it opens the ledger, which the story starts anew

shop.open_shop()
call_numbers = itertools.count(1)


def model_asks(ticket_id: str, order_id: str, cents: int) -> None:
    arguments = {"ticket_id": ticket_id, "order_id": order_id, "cents": cents}
    tool_use = {"type": "tool_use", "id": f"toolu_{next(call_numbers)}", "name": "refund", "input": arguments}
    result = guard.handle(tool_use, scope="story", principal="support-bot")
    print(f"  model: refund {cents} cents of {order_id} for {ticket_id}")
    print("  guard:", result["content"].replace("\n", " "))


print("1. A large refund waits for finance, and then runs as it was shown.")
model_asks("T1", "A2", 18000)
(waiting,) = guard.actions(state="PENDING")
print(f"  finance-lead approves: {waiting.preview.summary}")
guard.approve(waiting.id, by="finance-lead")
model_asks("T1", "A2", 18000)

print("\n2. The shop pays, and its answer is lost. A readback finds the refund, and a retry does not pay again.")
shop.lose_next_response = True
model_asks("T2", "A1", 900)
model_asks("T2", "A1", 900)
print("  shop: ", shop.refunds())

print("\n3. The first refund is undone, and the undo is read back.")
(undone,) = guard.undo(waiting.id).undone
print(f"  {undone.id} is {undone.state}")
print("  shop: ", shop.refunds())
print(f"\nFor its timeline, run this in {Path(__file__).parent.name}/: tallystick actions show {undone.id}")
