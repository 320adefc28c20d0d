"""The crash matrix: `python -m support.crashes FAULTS`.

Each seeded operation meets one fault in a process of its own, and is then retried from another, as an agent would.
The bank's count of payments is the judge. This forks, so it runs as a program and never inside pytest.
"""

import asyncio
import itertools
import json
import os
import random
import resource
import signal
import socket
import sqlite3
import sys
import tempfile
import time
import traceback
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tallystick import Guard, NotApplied, Preview, Readback, current_action
from tallystick.guard import steps
from tallystick.ledger import Transaction, verify

from support import bank

FAULTS = ("kill", "kill", "kill", "lost response", "timeout", "cancel", "race", "full disk", "locked", "refused", "lie")
POLICY = "policy: [{tool: pay*, then: allow}, {tool: pay*, when: 'args.cents > 100', then: ask}]"
SETTLES = 0.1


@dataclass
class Operation:
    name: str
    fault: str
    boundary: int
    keyed: bool
    is_async: bool
    readable: bool
    approved: bool
    retry: str

    @property
    def tool(self):
        return f"pay_{self.keyed:d}{self.is_async:d}{self.readable:d}"

    def tool_use(self, delivery):
        return {
            "id": f"{self.name}-{delivery}",
            "name": self.tool,
            "input": {"op": self.name, "cents": 500 if self.approved else 5},
        }


class Agent:
    """A process that has the tool. `at_boundary` is called wherever a crash could fall."""

    def __init__(self, port, operation, behaviour="answer"):
        self.operation, self.guard, self.at_boundary = operation, Guard("tallystick.yaml"), lambda: None

        def pay(op: str, cents: int) -> dict:
            self.at_boundary()
            action = current_action()
            request = {
                "verb": "pay",
                "op": op,
                "action": action.id,
                "key": action.idempotency_key,
                "behaviour": behaviour,
            }
            sent = (lambda: time.sleep(0.1)) if behaviour == "land late" else self.at_boundary
            if not (answer := bank.ask(port, sent, **request))["paid"]:
                raise NotApplied("insufficient funds")
            self.at_boundary()
            return answer

        async def pay_async(op: str, cents: int) -> dict:
            await asyncio.sleep(0)
            answer = pay(op, cents)
            await asyncio.sleep(0)
            return answer

        def look(action):
            found = bank.ask(port, verb="find", by="key", value=action.idempotency_key)
            return Readback.match(len(found)) if found else Readback.absent()

        self.guard.tool(
            name=operation.tool,
            key="op" if operation.keyed else None,
            preview=(lambda action: Preview("Pay")) if operation.approved else None,
            readback=look if operation.readable else None,
            settles_within=SETTLES,
            timeout=0.02 if behaviour == "land late" else None,
        )(pay_async if operation.is_async else pay)

    def call(self, delivery):
        tool_use, scope = self.operation.tool_use(delivery), self.operation.name
        if not self.operation.is_async:
            return self.guard.handle(tool_use, scope=scope)

        async def main():
            self.task = asyncio.current_task()
            return await self.guard.ahandle(tool_use, scope=scope)

        return asyncio.run(main())

    def approve(self):
        """A person approves what the policy asks about, and never a repeat."""
        for action in self.guard.actions(state="PENDING", scope=self.operation.name):
            if "repeat" not in action.reason:
                self.guard.approve(action.id, by="finance")

    def break_at(self, boundary, strike):
        count = itertools.count()
        self.at_boundary = lambda: next(count) == boundary and strike()

        def watched(method):
            def around(*args):
                self.at_boundary()
                result = method(*args)
                self.at_boundary()
                return result

            async def around_async(*args):
                self.at_boundary()
                result = await method(*args)
                self.at_boundary()
                return result

            return around_async if method.__name__ == "arun" else around

        steps.Commit.run, steps.Commit.arun = watched(steps.Commit.run), watched(steps.Commit.arun)
        if self.operation.fault in ("kill", "full disk"):
            Transaction.attempt = watched(Transaction.attempt)  # Inside the transaction, before its commit.


def first_try(port, operation, delivery):
    behaviours = {"lost response": "hang up", "timeout": "land late", "refused": "refuse", "lie": "lie"}
    agent = Agent(port, operation, behaviours.get(operation.fault, "answer"))
    holder = sqlite3.connect(".tallystick/ledger.db", isolation_level=None, check_same_thread=False)
    agent.guard.registry.ledger.store._writer.execute("PRAGMA busy_timeout = 20" if operation.fault == "locked" else "")

    def interrupt():
        if not operation.is_async:
            raise KeyboardInterrupt
        agent.task.cancel()

    strikes = {
        "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
        "cancel": interrupt,
        "full disk": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
        "locked": lambda: holder.execute("BEGIN IMMEDIATE"),
    }
    if strike := strikes.get(operation.fault):
        agent.break_at(operation.boundary, lambda: (os.mkdir(f"struck/{operation.name}"), strike()))  # noqa: PTH102
    if operation.fault == "race":
        time.sleep(max(0, Path("start").stat().st_mtime + 0.05 + 0.003 * delivery - time.time()))
    try:
        result = agent.call(delivery)
    except (KeyboardInterrupt, asyncio.CancelledError):
        return
    paid = bank.ask(port, verb="find", by="op", value=operation.name)
    assert result.get("is_error") or paid or (operation.fault == "lie" and not operation.readable), result
    assert operation.fault != "refused" or "refused by the outside system: insufficient funds" in result["content"]


def recover(port, operation):
    agent = Agent(port, operation)
    if operation.retry == "reconcile first":
        agent.guard.reconcile()
    for attempt in range(3):
        agent.call(0 if operation.retry == "same id" and attempt == 0 else 10 + attempt)
        agent.approve()
    time.sleep(bank.LATE * (operation.fault == "timeout"))
    paid = bank.ask(port, verb="find", by="op", value=operation.name)
    states = Counter(action.state.name for action in agent.guard.actions(scope=operation.name))
    assert len(paid) <= 1, "duplicate effect"
    assert all(each["intent"] for each in paid), "an effect with no intent on disk"
    assert states["VERIFIED"] <= len(paid) * operation.readable, "falsely verified"
    assert not states["DISPATCHED"], "left running"
    if operation.fault == "lie":
        assert (len(paid), states["MISMATCH" if operation.readable else "EXECUTED"]) == (0, 1), states
    elif operation.readable:
        assert (len(paid), states["VERIFIED"]) == (1, 1), f"not done exactly once: {states}"
    else:
        assert states["EXECUTION_UNVERIFIED"] == 1 or (len(paid), states["EXECUTED"]) == (1, 1), states


def ask_and_approve(port, operation):
    agent = Agent(port, operation)
    agent.call(0)
    agent.approve()


def start(function, *arguments):
    if (child := os.fork()) == 0:
        try:
            function(*arguments)
        except BaseException:  # noqa: BLE001
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return child


def succeeded(*children):
    return all([os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in (0, -signal.SIGKILL) for child in children])  # noqa: C419


def main(wanted):
    Path("tallystick.yaml").write_text(POLICY)
    Path("struck").mkdir()
    Guard("tallystick.yaml").close()
    listener = socket.create_server(("127.0.0.1", 0))
    port, server = listener.getsockname()[1], start(bank.serve, listener, ".tallystick/ledger.db")
    struck, broken, seeded = Counter(), [], random.Random(2027)
    try:
        for number in itertools.count():
            if struck.total() >= wanted:
                break
            fault, coins = FAULTS[number % len(FAULTS)], [seeded.random() < share for share in (0.5, 0.5, 0.75, 0.25)]
            boundary = seeded.randrange(20 if fault in ("kill", "full disk") else 11)
            operation = Operation(
                f"op{number}", fault, boundary, *coins, seeded.choice(["same id", "new id", "reconcile first"])
            )
            Path("start").touch()
            if not (
                (not operation.approved or succeeded(start(ask_and_approve, port, operation)))
                and succeeded(*[start(first_try, port, operation, n) for n in range(2 if fault == "race" else 1)])
                and succeeded(start(recover, port, operation))
            ):
                broken.append(repr(operation))
            # A boundary past the end of the call strikes nothing, and is not counted.
            struck[fault] += (
                fault not in ("kill", "cancel", "full disk", "locked") or Path("struck", operation.name).exists()
            )
    finally:
        os.kill(server, signal.SIGKILL)
    broken += verify(Path(".tallystick/ledger.db")).problems
    print(json.dumps({"faults": struck, "broken": broken}, indent=1))
    return bool(broken)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        sys.exit(main(int(sys.argv[1])))
