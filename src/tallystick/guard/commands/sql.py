"""Says what a piece of SQL does, by parsing every statement in it. What does not parse is never a read.

Importing sqlglot takes about 100 ms, so import this module only once there is SQL to judge.

    >>> classify("SELECT 1; DELETE FROM orders WHERE 1 = 1").kind
    'destructive'
"""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from sqlglot import Dialect, exp
from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import Token, TokenType

SqlKind = Literal["read", "write", "unknown", "destructive"]
LONGEST = 100_000
"""In characters. Longer text is `unknown`, since parsing it would take seconds."""

_ORDER: tuple[SqlKind, ...] = ("read", "write", "unknown", "destructive")
COMMON_DIALECTS = ("postgres", "mysql", "sqlite", "tsql")
_QUERIES = (exp.Query, exp.Values, exp.Show, exp.Describe, exp.Summarize)
_SESSION = (exp.Transaction, exp.Commit, exp.Rollback, exp.Use)
_CHANGES = (
    exp.Insert,
    exp.Update,
    exp.Delete,
    exp.Merge,
    exp.Create,
    exp.Alter,
    exp.Drop,
    exp.Copy,
    exp.Into,
    exp.Lock,
)
# Statements that lose no data, and of which sqlglot parses only some forms.
_KEEPING = re.compile(
    r"(CREATE|GRANT|REVOKE|COMMENT|VACUUM|ANALYZE|REINDEX|REFRESH|CHECKPOINT|OPTIMIZE|SET|LOCK|UNLOCK|ATTACH|DETACH"
    r"|SAVEPOINT|RELEASE|LISTEN|NOTIFY|FLUSH|INSTALL|LOAD|START|END|REPLACE|RENAME|ALTER)\b"
)
_REMOVING = re.compile(r"DROP\b|TRUNCATE\b|PURGE\b|RESET (MASTER|BINARY)|ALTER .*\b(DROP|TRUNCATE|DELETE|CLEAR)\b")
_EXPLAIN_OPTIONS = re.compile(r"\s*(\([^()]*\)|(ANALY[SZ]E|VERBOSE|QUERY\s+PLAN|FORMAT\s*=\s*\w+)\b)", re.IGNORECASE)
_REBUILT = ("INDEX", "VIEW", "CONSTRAINT", "DEFAULT")
_LOOKING_PRAGMAS = re.compile(r"\w+_(info|xinfo|list)|(integrity|quick|foreign_key)_check|(page|freelist)_count")
_ACTING_PRAGMAS = ("optimize", "wal_checkpoint", "incremental_vacuum", "shrink_memory")
# sqlglot knows the standard functions, which change nothing. Any other may, unless it is one of these.
_LOOKING_FUNCTIONS = re.compile(
    r"pg_(\w+_size|size_pretty|get_\w+|typeof|is_\w+|backend_pid)|(jsonb?|array|regexp|st)_\w+|has_\w+_privilege"
    r"|to_(char|date|number|timestamp|jsonb?|hex|ascii|days|seconds|base64|ts\w+|reg\w+)"
    r"|date_(part|trunc|bin|add|sub|subtract|diff|format)|current_(setting|schemas?|database|query|user|role)"
    r"|now|age|version|database|datetime|julianday|strftime|typeof|total|printf|row_to_json|format_type|sqlite_version"
)
_REMOVING_FUNCTIONS = re.compile(r"(^|_)(drop|truncate|delete|purge|unlink)(_|$)")

# sqlglot logs each statement that it parses only in part, and with no handler Python would print that.
logging.getLogger("sqlglot").addFilter(lambda record: "unsupported syntax" not in record.getMessage())


class SqlEffect(NamedTuple):
    """What the worst statement does."""

    kind: SqlKind
    loses: Literal["", "objects", "rows", "values"] = ""
    """For `destructive`: whole objects such as tables or columns, every row of a table, or every row's values."""
    table: str = ""
    """For `destructive`: the first table, schema or database that the statement names, if it parses."""


_READ = SqlEffect("read")
_WRITE = SqlEffect("write")
_UNKNOWN = SqlEffect("unknown")
_DROPS = SqlEffect("destructive", "objects")
_EMPTIES = SqlEffect("destructive", "rows")
_OVERWRITES = SqlEffect("destructive", "values")


def classify(text: str, dialect: str | None = None) -> SqlEffect:
    """`dialect` is one of sqlglot's names.

    Dialects disagree about where a string or a comment ends. So with none given, the text is read in each of the
    common ones, and the worst reading that parses stands.
    """
    if len(text) > LONGEST or "\0" in text:
        return _UNKNOWN
    if dialect is not None:
        return _in_dialect(text, dialect)
    readings = [_in_dialect(text, each) for each in COMMON_DIALECTS]
    return _worst([each for each in readings if each != _UNKNOWN] or [_UNKNOWN])


def _in_dialect(text: str, name: str) -> SqlEffect:
    if name == "mysql":
        text = re.sub(r"/\*M?!\d*(.*?)\*/", r" \1 ", text, flags=re.DOTALL)  # MySQL runs what is in such a comment.
    try:
        tokens = Dialect.get_or_raise(name).tokenize(text)
    except SqlglotError:
        return _UNKNOWN
    statements: list[list[Token]] = [[]]
    for token in tokens:
        if token.token_type is TokenType.SEMICOLON:
            statements.append([])
        else:
            statements[-1].append(token)
    return _worst(_statement(each, text, name) for each in statements if each)


def _worst(effects: Iterable[SqlEffect]) -> SqlEffect:
    return max(effects, key=lambda each: _ORDER.index(each.kind), default=_READ)


def _statement(tokens: list[Token], text: str, dialect: str) -> SqlEffect:
    try:
        tree = Dialect.get_or_raise(dialect).parser().parse(tokens, text)[0]
    except (SqlglotError, RecursionError):
        tree = None
    if isinstance(tree, exp.Command) and tree.name.upper() == "EXPLAIN":
        return _explained(tree.text("expression"), dialect)
    if isinstance(tree, exp.Command) and tree.name.upper() == "SHOW":
        return _READ
    if isinstance(tree, exp.Pragma):
        return _pragma(tree)
    if isinstance(tree, (*_QUERIES, *_SESSION, *_CHANGES, exp.TruncateTable)):
        return _worst(_with_table(_node(each), each) for each in tree.walk())
    return _by_keywords(" ".join(each.text.upper() for each in tokens if each.token_type is not TokenType.STRING))


def _with_table(effect: SqlEffect, node: Any) -> SqlEffect:
    if effect.kind != "destructive":
        return effect
    statement = node.find_ancestor(exp.Alter, exp.Merge) or node
    table = statement.find(exp.Table)
    return effect._replace(table=table.name or table.db) if table else effect


def _by_keywords(words: str) -> SqlEffect:
    """For a statement that was not parsed whole. Its first words can show that it writes, never that it only reads."""
    if _REMOVING.match(words):
        return _DROPS
    if _KEEPING.match(words) and not re.search(r"\b(DROP|TRUNCATE|OVERWRITE|REPLACE TABLE|DELETE FROM)\b", words):
        return _WRITE
    return _UNKNOWN


def _explained(rest: str, dialect: str) -> SqlEffect:
    """EXPLAIN ANALYZE runs the statement."""
    runs = False
    while found := _EXPLAIN_OPTIONS.match(rest):
        runs |= "ANALY" in found[0].upper()
        rest = rest[found.end() :]
    if rest.lstrip().upper().startswith("EXPLAIN"):
        return _UNKNOWN
    effect = _in_dialect(rest, dialect)
    return effect if runs or effect == _UNKNOWN else _READ


def _pragma(tree: exp.Pragma) -> SqlEffect:
    has_value = isinstance(tree.this, exp.EQ)
    name = (tree.this.this if has_value else tree.this).name.lower()
    if _LOOKING_PRAGMAS.fullmatch(name):
        return _READ
    return _WRITE if has_value or name in _ACTING_PRAGMAS else _READ


def _node(node: Any) -> SqlEffect:
    """Every node is looked at, so a write inside a CTE or a subquery counts."""
    if isinstance(node, exp.TruncateTable):
        return _EMPTIES
    if isinstance(node, exp.Drop):
        return _WRITE if node.args.get("kind") in _REBUILT and not node.args.get("cascade") else _DROPS
    if isinstance(node, exp.DropPartition):
        return _DROPS
    if isinstance(node, exp.Delete | exp.Update) and not isinstance(node.parent, exp.When):
        where = node.args.get("where")
        if where is None or not _narrows(where.this):
            return _EMPTIES if isinstance(node, exp.Delete) else _OVERWRITES
    if isinstance(node, exp.When) and node.args.get("source") and not node.args.get("condition"):
        return _EMPTIES  # WHEN NOT MATCHED BY SOURCE reaches every row that the source lacks.
    if isinstance(node, exp.Insert) and node.args.get("overwrite"):
        return _EMPTIES
    if isinstance(node, exp.Create) and node.args.get("replace") and node.kind in ("TABLE", "SCHEMA", "DATABASE"):
        return _DROPS
    if isinstance(node, exp.Command):
        return _by_keywords(f"{node.name} {node.text('expression')}".upper())
    if isinstance(node, exp.Anonymous) and not _LOOKING_FUNCTIONS.fullmatch(node.name.lower()):
        return _DROPS if _REMOVING_FUNCTIONS.search(node.name.lower()) else _WRITE
    if isinstance(node, exp.Func) and _schema_of(node) not in ("", "pg_catalog"):
        return _WRITE  # The application's own, though it has a standard function's name.
    if isinstance(node, exp.Column) and node.table and node.name.lower() == "nextval":
        return _WRITE  # As Oracle and Snowflake advance a sequence.
    return _WRITE if isinstance(node, (*_CHANGES, exp.NextValueFor)) else _READ


def _schema_of(function: Any) -> str:
    """Blank where its name has none."""
    parent = function.parent
    if isinstance(parent, exp.Dot) and function.arg_key == "expression":
        return str(parent.this.name.lower())
    return parent.db.lower() if isinstance(parent, exp.Table) else ""


def _narrows(condition: Any) -> bool:
    """False for a WHERE that is there only for form, such as `1 = 1`, `id = id`, `id > 0` or `name LIKE '%'`."""
    condition = condition.unnest()
    if isinstance(condition, exp.And):
        return any(map(_narrows, condition.flatten()))
    if isinstance(condition, exp.Or):
        return all(map(_narrows, condition.flatten()))
    if isinstance(condition, exp.Boolean):
        return not condition.this
    if condition.find(exp.Column) is None:
        return False
    if _is_not_null(condition):
        return condition.find(exp.Column).name.lower() not in ("id", "rowid")
    if not isinstance(condition, exp.Binary):
        return True
    if condition.left == condition.right:
        return False
    if isinstance(condition, exp.Like | exp.ILike) and condition.right.is_string:
        return set(condition.right.name) != {"%"}
    is_on_key = condition.left.name.lower() in ("id", "rowid")
    return not (
        is_on_key and isinstance(condition, exp.GT | exp.GTE | exp.NEQ) and condition.right.sql() in ("0", "-1")
    )


def _is_not_null(condition: Any) -> bool:
    if isinstance(condition, exp.Not):
        return isinstance(condition.this, exp.Is)
    return isinstance(condition, exp.Is) and bool(condition.args.get("negate"))
