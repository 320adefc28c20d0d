"""A small agent project: a till that pays into a file in each trial's workspace."""

from tallystick.testing import call

TILL = """
import json, threading
from pathlib import Path
from tallystick import Guard, Preview, Readback, Sensitive, current_action, current_trial

guard = Guard(Path(__file__).with_name("tallystick.yaml"))

def book():
    trial = current_trial()
    return (trial.workspace if trial else Path(__file__).parent) / "paid.jsonl"

def paid(trial=None):
    return [json.loads(line) for line in book().read_text().splitlines()] if book().exists() else []

def state(trial):
    return {"paid": [each["cents"] for each in paid()]}

def look(action):
    found = [each for each in paid() if each["key"] == action.idempotency_key]
    if not found:
        return Readback.absent()
    return (Readback.match if found[0]["cents"] == action.args["cents"] else Readback.mismatch)(found[0])

def show(action):
    return Preview(f"Pay {action.args['cents']}", snapshot=len(paid()))

@guard.tool(effect="read")
def balance() -> str:
    return "There is enough."

@guard.tool(key="ticket", preview=show, readback=look, readback_for=0)
def pay(ticket: str, cents: int, card: Sensitive[str] = "") -> str:
    with book().open("a") as file:
        file.write(json.dumps({"key": current_action().idempotency_key, "cents": cents}) + "\\n")
    current_action().record_receipt("R-1")
    return "Paid."
"""
POLICY = """
policy:
  - {tool: pay, when: "args.cents > 9000", then: deny, reason: Too much}
  - {tool: pay, when: "args.cents > 500", then: ask}
  - {tool: pay, then: allow}
"""
CHECKS = [
    {"final_state": {"paid": ["{{ cents }}"]}},
    {"verified_writes": True},
    {"called": {"tool": "pay", "times": 1}},
]


def pay(cents=100, ticket="T1", **more):
    return call("pay", ticket=ticket, cents=cents, **more)


def till(project, *, cases=None, code=TILL, policy=POLICY, agent=(), candidate=(), trial=(), **keys):
    project.write("till.py", code)
    project.write("tallystick.yaml", policy)
    who = {"model": "claude-sonnet-5-6", "prompt": "{{ request }}", "retries": 0} | dict(candidate)
    who = {key: value for key, value in who.items() if value is not None}
    return project.suite(
        cases or [{"id": "c0", "request": "Pay 100.", "cents": 100}],
        **{
            "candidate": who | {"agent": {"guard": "till.py:guard"} | dict(agent)},
            "trial": {"state": "till.py:state"} | dict(trial),
            "checks": CHECKS,
        }
        | keys,
    )


def only_trial(report):
    ((trial,),) = (case.trials for case in report.cases)
    return trial
