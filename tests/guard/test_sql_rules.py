"""Rules that tell a SELECT from a DROP."""

import pytest

from tallystick import ApprovalPending, Denied, Guard
from tallystick.errors import InputError
from tallystick.guard.policy.conditions import Declared, Facts
from tallystick.proxy.tools import generated

STEPS = """
    policy:
      - {tool: query, sql: read, then: allow}
      - {tool: query, sql: destructive, then: deny}
"""


def guarded(project, policy, **options):
    project.write("tallystick.yaml", policy)
    guard = Guard()

    @guard.tool(**options)
    def query(sql: str | list[str]) -> str:
        return "ran"

    def outcome(sql):
        try:
            return query(sql)
        except ApprovalPending:
            return "asked"
        except Denied:
            return "denied"

    return outcome


def decided(project, policy, args, schema=None, server=""):
    project.write("tallystick.yaml", policy)
    facts = Facts(args, [], Declared(schema or {}), tool="query", server=server, trust="trusted", effect="write")
    with Guard() as guard:
        return guard.registry.policy().decide(facts, runs_unless_named=False, usage=None, key=str).outcome


@pytest.mark.parametrize("effect", ["write", "read"])
def test_the_worst_statement_decides_and_what_does_not_parse_is_no_read(project, effect):
    outcome = guarded(project, STEPS, effect=effect)
    expected = {
        "SELECT 名前 FROM 顧客 WHERE note = 'DROP TABLE t; --'": "ran",
        "SELECT 1; SELECT 2;": "ran",
        "UPDATE t SET a = 1 WHERE id = 7": "asked",
        "SELEC 1 FROM": "asked",
        "DO $$ BEGIN DELETE FROM t; END $$": "asked",
        "CALL tidy()": "asked",
        "SELECT '\\'; DROP TABLE t; '": "asked",
        "SELECT 1; DROP TABLE t": "denied",
        "WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone": "denied",
    }
    assert {sql: outcome(sql) for sql in expected} == expected
    assert outcome(["SELECT 1", "TRUNCATE t"]) == "denied"
    assert [outcome("SELECT 3"), outcome("SELECT 3")] == ["ran", "ran"]


def test_a_rule_against_writes_covers_what_is_worse_or_does_not_parse(project):
    outcome = guarded(project, "policy: [{tool: query, then: allow}, {tool: query, sql: write, then: deny}]")
    tried = ("SELECT 1", "INSERT INTO t VALUES (1)", "DROP TABLE t", "SELEC 1 FROM")
    assert list(map(outcome, tried)) == ["ran", "denied", "denied", "denied"]


def test_a_limit_counts_only_its_kind(project):
    outcome = guarded(project, "policy: [{tool: query, then: allow}]\nlimits: [{tool: query, sql: write, max: 1}]")
    tried = ("SELECT 1", "INSERT INTO t VALUES (1)", "SELECT 2", "INSERT INTO t VALUES (2)")
    assert list(map(outcome, tried)) == ["ran", "ran", "ran", "denied"]


@pytest.mark.medium
def test_only_the_argument_that_holds_the_sql_can_allow_a_call(project):
    args = {"query": "SELECT 1", "text": "DROP TABLE t"}
    assert decided(project, STEPS, args) == "ask"
    assert decided(project, STEPS, args, {"properties": {"text": {}}}) == "ask"
    assert decided(project, STEPS + "    tools: {query: {sql: text}}", args) == "deny"
    assert decided(project, "policy: [{tool: '*', sql: read, then: allow}]", {"query": "SELECT 1"}) == "ask"
    with pytest.raises(InputError, match="Write two rules"):
        decided(project, "policy: [{shell: psql, sql: read, then: allow}]", {})


def test_the_starter_suggests_rules_that_work(project):
    schema = {"properties": {"query": {"type": "string"}}}
    assert generated._sql_argument({"name": "search", "description": "Search the web", "inputSchema": schema}) is None
    argument = generated._sql_argument({"name": "query", "description": "Run SQL", "inputSchema": schema})
    starter = generated.starter("db", {"query": {"effect": "write", "sql": argument}})
    tried = ("SELECT 1", "INSERT INTO t VALUES (1)", "DROP TABLE t")
    assert [decided(project, starter, {"query": sql}, schema, "db") for sql in tried] == ["allow", "ask", "deny"]
