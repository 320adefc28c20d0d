"""A guard over a shop in memory, whose faults a test can switch on, and a clock that a test can move."""

import itertools
import time

from tallystick import Guard, NotApplied, Preview, Readback, current_action

ALLOW = "policy: [{tool: '*', then: allow}]"
ASK_ABOVE_5000 = """
    policy:
      - {tool: refund, when: "args.cents > 100000", then: deny, reason: Above the refund limit}
      - {tool: refund, when: "args.cents > 5000", then: ask}
      - {tool: refund, then: allow}
"""


class Shop:
    def __init__(self, project, policy=ALLOW, *, readback=False, preview=False, **options):
        self.project, self.refunds, self.version, self.skipped = project, [], 1, 0.0
        self.fault = None
        """For the next refund: "lose" its response, "drop" its request, "refuse" it, "lie", or "overpay"."""
        self._ids = itertools.count(1)
        project.write("tallystick.yaml", policy)
        self.guard = Guard(
            project.folder / "tallystick.yaml", principal="agent", clock=lambda: time.time() + self.skipped
        )
        options |= {"readback": self.look, "readback_for": 0} if readback else {}
        options |= {"preview": self.show} if preview else {}

        @self.guard.tool(**options)
        def refund(ticket: str, cents: int, order: str = "A1") -> dict:
            """Refund an order."""
            fault, self.fault = self.fault, None
            if fault == "refuse":
                raise NotApplied("card expired")
            if fault not in ("drop", "lie"):
                paid = cents * (2 if fault == "overpay" else 1)
                self.refunds.append(
                    {"cents": paid, "key": current_action().idempotency_key, "saw": current_action().snapshot}
                )
            if fault in ("lose", "drop"):
                raise ConnectionResetError("no answer")
            return {"refund": len(self.refunds)}

        self.refund = refund

    @property
    def paid(self):
        return [each["cents"] for each in self.refunds]

    def show(self, action):
        return Preview(f"Refund {action.args['cents']}", snapshot=self.version)

    def look(self, action):
        for found in self.refunds:
            if found["key"] == action.idempotency_key:
                return (Readback.match if found["cents"] == action.args["cents"] else Readback.mismatch)(found["cents"])
        return Readback.absent()

    def cancel(self, action):
        self.refunds = [each for each in self.refunds if each["key"] != action.idempotency_key]

    def handle(self, ticket="T1", cents=500, id=None, **context):
        arguments = {"ticket": ticket, "cents": cents}
        return self.guard.handle(
            {"id": id or f"toolu_{next(self._ids)}", "name": "refund", "input": arguments}, **context
        )

    def state(self, action):
        return self.guard.action(action.id).state

    def events(self, action):
        return [event.kind for event in self.guard.registry.ledger.events(f"action/{action.id}")]


def refused(kind, function, *args, **kwargs):
    """The action of the error that the call must raise."""
    try:
        result = function(*args, **kwargs)
    except kind as error:
        return error.action
    raise AssertionError(f"expected {kind.__name__}, and got {result!r}")
