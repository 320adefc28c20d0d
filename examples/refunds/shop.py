"""A small shop in SQLite. Like many real systems, it pays a refund as often as it is asked to."""

import sqlite3
from contextlib import closing
from pathlib import Path

FILE = Path(__file__).parent / ".tallystick" / "shop.db"

lose_next_response = False


class ShopRefused(Exception):
    pass


def _execute(statement: str, *values: object) -> list[dict]:
    with closing(sqlite3.connect(FILE)) as connection, connection:
        connection.row_factory = sqlite3.Row
        return [dict(row) for row in connection.execute(statement, values)]


def open_shop() -> None:
    _execute("CREATE TABLE orders (id TEXT PRIMARY KEY, customer TEXT, cents INTEGER)")
    _execute("CREATE TABLE refunds (id INTEGER PRIMARY KEY, order_id TEXT, cents INTEGER, reference TEXT)")
    _execute("INSERT INTO orders VALUES ('A1', 'c-17', 2400), ('A2', 'c-17', 18000), ('A3', 'c-42', 3900)")


def order(order_id: str) -> dict:
    refunded = "SELECT coalesce(sum(cents), 0) FROM refunds WHERE order_id = orders.id"
    found = _execute(f"SELECT *, ({refunded}) AS refunded FROM orders WHERE id = ?", order_id)
    if not found:
        raise ShopRefused(f"there is no order {order_id}")
    return found[0]


def refund(order_id: str, cents: int, reference: str, refunded_so_far: int) -> dict:
    """Pays only if the order's refunds still add up to `refunded_so_far`, and this one fits."""
    global lose_next_response
    paid = _execute(
        "INSERT INTO refunds (order_id, cents, reference) SELECT ?1, ?2, ?3 FROM orders WHERE id = ?1"
        " AND ?4 = (SELECT coalesce(sum(cents), 0) FROM refunds WHERE order_id = ?1) AND ?2 BETWEEN 1 AND cents - ?4"
        " RETURNING id, order_id, cents",
        *(order_id, cents, reference, refunded_so_far),
    )
    if not paid:
        raise ShopRefused("the amount does not fit the order, or the order has changed")
    if lose_next_response:
        lose_next_response = False
        raise ConnectionResetError("the shop's answer never came")
    return paid[0]


def find_refund(reference: str) -> dict | None:
    return next(iter(_execute("SELECT id, order_id, cents FROM refunds WHERE reference = ?", reference)), None)


def cancel_refund(reference: str) -> None:
    _execute("DELETE FROM refunds WHERE reference = ?", reference)


def refunds() -> list[dict]:
    return _execute("SELECT order_id, cents FROM refunds")
