"""Makes guarded calls to a trivial tool in the working folder, and prints the calls a second. The peer runs it too."""

import asyncio
import sys
import time
import uuid
import warnings
from concurrent.futures import ThreadPoolExecutor

IN_FLIGHT = 64
library, mode, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
effects = []
runner = asyncio.Runner()


def refund(ticket_id: str, cents: int) -> dict:
    effects.append(ticket_id)
    return {"ticket_id": ticket_id, "cents": cents}


async def refund_async(ticket_id: str, cents: int) -> dict:
    return refund(ticket_id, cents)


def with_tallystick(function):
    from tallystick import Guard

    return Guard("tallystick.yaml").tool(name="refund", key=None if library == "unkeyed" else "ticket_id")(function)


def with_airlock(function):
    import sqlite3

    class Durable(sqlite3.Connection):
        """airlock asks for synchronous=NORMAL, which can lose commits in a power cut. Both get FULL here."""

        def execute(self, statement, *values):
            return super().execute(statement.replace("synchronous=NORMAL", "synchronous=FULL"), *values)

    connect = sqlite3.connect
    sqlite3.connect = lambda *args, **options: connect(*args, factory=Durable, **options)
    import airlock

    warnings.simplefilter("ignore", airlock.AtMostOnceWarning)
    policy = airlock.Policy(rules=[airlock.Rule(match="refund", decision=airlock.Decision.AUTO)])
    airlock.init(store="sqlite:///airlock.db", policy=policy, async_workers=IN_FLIGHT)
    return airlock.guard("refund")(function)


def with_dbos(function):
    """A workflow of one step, as DBOS makes a call durable; or bare, with the tool itself as the workflow."""
    from dbos import DBOS

    settings = {"name": "benchmark", "system_database_url": sys.argv[4], "sys_db_pool_size": IN_FLIGHT}
    DBOS(config=settings | {"log_level": "ERROR", "run_admin_server": False, "enable_otlp": False})
    if library == "dbos":
        step = DBOS.step()(function)

        def workflow(*arguments):
            return step(*arguments)

        async def workflow_async(*arguments):
            return await step(*arguments)

        function = workflow_async if mode == "tasks" else workflow
    durable = DBOS.workflow()(function)
    DBOS.launch()
    return durable


def with_nothing(function):
    """The floor: an intent and a result, each a row and a commit, with no policy, chain, index or check."""
    import sqlite3

    connection = sqlite3.connect("floor.db", isolation_level=None)
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE log (entry)")

    def call(*arguments):
        connection.execute("INSERT INTO log VALUES (?)", [repr(arguments)])
        connection.execute("INSERT INTO log VALUES (?)", [repr(function(*arguments))])

    return call


async def in_tasks(tool, tickets):
    pending = iter(tickets)

    async def work():
        for ticket in pending:
            await tool(ticket, 500)

    await asyncio.gather(*(work() for _ in range(IN_FLIGHT)))


def make_calls(tool, number):
    tickets = [uuid.uuid4().hex for _ in range(number)]
    if mode == "tasks":
        runner.run(in_tasks(tool, tickets))
    elif mode == "threads":
        import contextvars

        context = contextvars.copy_context()  # airlock finds its store through a context variable.
        with ThreadPoolExecutor(IN_FLIGHT) as threads:
            shares = [tickets[start::IN_FLIGHT] for start in range(IN_FLIGHT)]
            list(threads.map(lambda share: context.copy().run(lambda: [tool(each, 500) for each in share]), shares))
    else:
        for ticket in tickets:
            tool(ticket, 500)


PEERS = {"airlock": with_airlock, "dbos": with_dbos, "dbos-bare": with_dbos, "floor": with_nothing}
wrap = PEERS.get(library, with_tallystick)
guarded = wrap(refund_async if mode == "tasks" else refund)
make_calls(guarded, 128)
started = time.perf_counter()
make_calls(guarded, count)
seconds = time.perf_counter() - started
assert len(effects) == len(set(effects)) == count + 128
print(count / seconds)
