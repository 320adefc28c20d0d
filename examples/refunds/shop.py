"""A small shop in SQLite. Like many real systems, it pays a refund as often as it is asked to."""

import sqlite3
from contextlib import closing
from pathlib import Path

from tallystick import current_trial

ORDERS = {"A1": 2400, "A2": 18000, "A3": 3900, "A4": 250000}


class ShopRefused(Exception):
    pass


def _file() -> Path:
    """Each trial has a shop of its own."""
    trial = current_trial()
    return (trial.workspace if trial else Path(__file__).parent / ".tallystick") / "shop.db"


def _execute(statement: str, *values: object) -> list[dict]:
    with closing(sqlite3.connect(_file())) as connection, connection:
        connection.row_factory = sqlite3.Row
        return [dict(row) for row in connection.execute(statement, values)]


def open_shop(trial: object = None) -> None:
    _execute("CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, cents INTEGER)")
    _execute(
        "CREATE TABLE IF NOT EXISTS refunds (id INTEGER PRIMARY KEY, order_id TEXT, cents INTEGER, reference TEXT)"
    )
    for order_id, cents in ORDERS.items():
        _execute("INSERT OR IGNORE INTO orders VALUES (?, ?)", order_id, cents)


def order(order_id: str) -> dict:
    refunded = "SELECT coalesce(sum(cents), 0) FROM refunds WHERE order_id = orders.id"
    found = _execute(f"SELECT *, ({refunded}) AS refunded FROM orders WHERE id = ?", order_id)
    if not found:
        raise ShopRefused(f"there is no order {order_id}")
    return found[0]


def refund(order_id: str, cents: int, reference: str, refunded_so_far: int) -> dict:
    """Pays only if the order's refunds still add up to `refunded_so_far`, and this one fits."""
    paid = _execute(
        "INSERT INTO refunds (order_id, cents, reference) SELECT ?1, ?2, ?3 FROM orders WHERE id = ?1"
        " AND ?4 = (SELECT coalesce(sum(cents), 0) FROM refunds WHERE order_id = ?1) AND ?2 BETWEEN 1 AND cents - ?4"
        " RETURNING id, order_id, cents",
        *(order_id, cents, reference, refunded_so_far),
    )
    if not paid:
        raise ShopRefused("the amount does not fit the order, or the order has changed")
    return paid[0]


def find_refund(reference: str) -> dict | None:
    return next(iter(_execute("SELECT id, order_id, cents FROM refunds WHERE reference = ?", reference)), None)


def cancel_refund(reference: str) -> None:
    _execute("DELETE FROM refunds WHERE reference = ?", reference)


def refunded(trial: object = None) -> dict[str, int]:
    """The cents paid back, in all."""
    return _execute("SELECT coalesce(sum(cents), 0) AS cents FROM refunds")[0]
