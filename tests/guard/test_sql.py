"""SQL is judged by parsing every statement, and what does not parse is never a read."""

import pytest

from tallystick.guard.commands.sql import LONGEST, classify

EXAMPLES = {
    "read": [
        "SELECT count(*) FROM users WHERE note = 'DROP TABLE users; --'",
        "WITH recent AS (SELECT * FROM orders) SELECT * FROM recent UNION SELECT * FROM old",
        "BEGIN; SELECT pg_size_pretty(pg_database_size('shop')); ROLLBACK",
        "-- DELETE FROM users\nSELECT '注文' FROM 注文",
        "EXPLAIN DELETE FROM users",
        "SHOW search_path",
        "SELECT pg_catalog.pg_get_expr(a, b), to_regclass('t'), current_setting('port') FROM generate_series(1, 2)",
        "PRAGMA compile_options",
        "PRAGMA integrity_check(5)",
    ],
    "write": [
        "INSERT INTO users VALUES (1)",
        "DELETE FROM users WHERE id = 7",
        "DELETE FROM users WHERE 1 = 1 AND expired",
        "DELETE FROM users WHERE deleted_at IS NOT NULL",
        "UPDATE users SET name = 'a' WHERE id IN (SELECT id FROM renamed)",
        "WITH gone AS (DELETE FROM users WHERE id = 7 RETURNING *) SELECT * FROM gone",
        "SELECT * INTO copied FROM users",
        "SELECT * FROM users FOR UPDATE",
        "SELECT pg_terminate_backend(7)",
        "SELECT nextval('ids')",
        "SELECT ids.nextval FROM dual",
        "SELECT to_archive(7)",
        "SELECT billing.total(7)",
        "SELECT * FROM billing.reduce(7, 1, 2)",
        "PRAGMA max_page_count = 1",
        "ALTER TABLE users ADD COLUMN age int",
        "CREATE EXTENSION IF NOT EXISTS vector",
        "DROP INDEX by_name",
        "VACUUM",
    ],
    "destructive": [
        "SELECT 1; drop table users",
        "DROP DATABASE IF EXISTS shop WITH (FORCE)",
        "DROP OWNED BY app",
        "TRUNCATE users, orders",
        "ALTER TABLE users DROP COLUMN email",
        "ALTER TABLE users DROP PARTITION p1",
        "CREATE OR REPLACE TABLE users AS SELECT 1",
        "DELETE FROM users",
        "UPDATE users SET admin = true",
        *(f"DELETE FROM users WHERE {each}" for each in ("1 = 1", "true", "(id = id)", "id = 7 OR 2 > 1", "id > 0")),
        *(f"UPDATE users SET a = 1 WHERE {each}" for each in ("id IS NOT NULL", "name LIKE '%'")),
        "WITH gone AS (DELETE FROM users RETURNING *) SELECT count(*) FROM gone",
        "EXPLAIN (ANALYZE, BUFFERS) DELETE FROM users",
        "SELEKT; DELETE FROM users",
    ],
    "unknown": [
        "SELECT FROM WHERE (",
        "SELECT 'open",
        "users",
        "CALL tidy()",
        "DO $$ BEGIN DROP TABLE users; END $$",
        "SELECT " + "(" * 3000 + "1" + ")" * 3000,
        "SELECT 1" + " " * LONGEST,
    ],
}


@pytest.mark.parametrize("kind", EXAMPLES)
def test_the_worst_statement_decides(kind, capsys):
    found = {text[:80]: classify(text, "postgres").kind for text in EXAMPLES[kind]}
    assert found == dict.fromkeys(found, kind)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("text", "dialect", "kind"),
    [
        ("/*!50000 DROP TABLE users */", "mysql", "destructive"),
        ("/*!50000 DROP TABLE users */", None, "destructive"),
        ("SELECT 'a\\'; DROP TABLE users; -- '", None, "destructive"),
        ("SELECT `a` FROM `users`", None, "read"),
        ("PRAGMA table_info(users)", "sqlite", "read"),
        ("PRAGMA user_version = 3", "sqlite", "write"),
        ("INSERT OVERWRITE TABLE users SELECT 1", "spark", "destructive"),
    ],
)
def test_text_is_read_in_its_dialect_or_else_in_the_worst_that_fits(text, dialect, kind):
    assert classify(text, dialect).kind == kind


def test_a_destructive_statement_says_what_it_loses():
    assert classify("ALTER TABLE users DROP COLUMN email") == ("destructive", "objects", "users")
    assert classify("DELETE FROM 注文") == ("destructive", "rows", "注文")
