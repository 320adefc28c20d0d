"""Turns the ledger's SQL, which is written once and as SQLite takes it, into PostgreSQL's."""

from __future__ import annotations

import re
from functools import cache

_IN_DEFINITIONS = (
    (r"\)\s*(STRICT|WITHOUT ROWID)(,\s*(STRICT|WITHOUT ROWID))?$", ")"),
    (r"\bINTEGER\b", "bigint"),
    (r"\bREAL\b", "double precision"),
    (r"\bBLOB\b", "bytea"),
    # By their bytes, as in SQLite. Under a language's collation, a range of keys is not the keys with one prefix.
    (r"\bTEXT\b", 'text COLLATE "C"'),
    # SQLite ends every index with the row's number.
    (r"^(CREATE INDEX \w+ ON events \(.*)\)$", r"\1, seq)"),
)


def definition(statement: str) -> str:
    for pattern, replacement in _IN_DEFINITIONS:
        statement = re.sub(pattern, replacement, statement)
    return statement


@cache
def query(statement: str) -> str:
    statement = re.sub(r"CAST\((\w+) AS BLOB\)", r"convert_to(\1, 'UTF8')", statement)
    return statement.replace("%", "%%").replace("?", "%s")
