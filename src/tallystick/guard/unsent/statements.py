"""Tells whether a database's error proves that an SQL statement changed nothing: it was mistyped, or a refused read."""

from __future__ import annotations

import re
import sqlite3

from tallystick.guard.unsent.clients import Frames, is_a, package_of

DRIVERS = ("psycopg", "sqlalchemy")
"""Those that leave frames in a traceback. `sqlite3` is written in C, and leaves none."""

_ONE_STATEMENT = frozenset({"execute", "exec_driver_sql", "scalar", "scalars"})
"""The methods that send one text once. Of a batch or a script, the earlier part may have run."""
_NOT_COMPILED = re.compile(
    r'near ".*": syntax error$|incomplete input$|unrecognized token: |no such (table|column|function): '
    r"|ambiguous column name: |misuse of aggregate|wrong number of arguments to function "
    r"|table \S+ has no column named |You can only execute one statement at a time|Incorrect number of bindings",
    re.DOTALL,
)
"""What SQLite says before it starts a statement. Its codes do not tell these from errors halfway through one."""


def changed_nothing(error: BaseException, frames: Frames) -> bool:
    """`frames` are those of the traceback from the driver's first on."""
    if frames[0].f_code.co_name not in _ONE_STATEMENT or not all(package_of(each) in DRIVERS for each in frames):
        return False
    if package_of(frames[0]) == "psycopg":
        return _is_harmless_on_server(error, frames[0].f_locals.get("query"))
    # A session may flush its objects before the statement, so that the one that failed is not the only one.
    if getattr(error, "ismulti", True) or any("flush" in frame.f_code.co_name for frame in frames):
        return False
    # What the ORM builds may be several statements, as for a bulk insert or an eager load.
    statement = frames[0].f_locals.get("statement")
    if not (isinstance(statement, str) or is_a(statement, "sqlalchemy", "TextClause")):
        return False
    cause = getattr(error, "orig", None)
    return was_not_compiled(cause) or _is_harmless_on_server(cause, getattr(error, "statement", None))


def was_not_compiled(error: object) -> bool:
    is_sqlites = isinstance(error, sqlite3.OperationalError | sqlite3.ProgrammingError)
    return is_sqlites and bool(_NOT_COMPILED.match(str(error)))


def _is_harmless_on_server(error: object, text: object) -> bool:
    from tallystick.guard.commands.sql import classify

    if not isinstance(text, str) or ";" in text.rstrip("; \t\r\n"):
        return False
    # Only the server's own ERROR shows a rollback. With a lost answer, a COMMIT or a view that writes may have run.
    diagnosis = error.diag if is_a(error, "psycopg", "Error") else None  # type: ignore[attr-defined]
    if diagnosis is None or diagnosis.severity_nonlocalized != "ERROR":
        return False
    # An error with a context comes from inside a procedure, which may have committed by then.
    if is_a(error, "psycopg", "ProgrammingError") and diagnosis.statement_position and not diagnosis.context:
        return True
    return classify(text).kind == "read"
