"""A connection that was never made applied nothing, if nothing came before it."""

import asyncio
import http.client
import json
import logging
import runpy
import smtplib
import socket
import sqlite3
import threading
import urllib.request
from contextlib import closing
from email.message import EmailMessage
from http.server import BaseHTTPRequestHandler, HTTPServer

import aiohttp
import httpx2
import psycopg
import pytest
import requests

from tallystick import Guard, GuardError, NotApplied, OutcomeUnknown, current_action

from support.shop import ALLOW, refused

HOST = "127.0.0.1"
log = logging.getLogger(__name__)
books = sqlite3.connect(":memory:", check_same_thread=False)
counts = {"sent": 0}


@pytest.fixture
def closed():
    """A port of our own, on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind((HOST, 0))
        yield reserved.getsockname()[1]


@pytest.fixture
def guard(project):
    with Guard(project.write("tallystick.yaml", ALLOW)) as guard:
        yield guard


def state_after(guard, function, port, **options):
    guard.tool(function, name="send", **options)
    return refused(GuardError, guard.call, "send", {"port": port}).state


def by_smtp(port: int):
    message = EmailMessage()
    message["To"] = "sato@example.com".strip()
    message["Message-ID"] = f"<{current_action().idempotency_key}@example.com>"
    message.set_content("返金しました")
    log.info("Sending")
    with smtplib.SMTP(HOST, port, local_hostname="localhost") as server:
        server.send_message(message)
    counts["sent"] += 1


def by_helper(port: int):
    try:
        return by_smtp(port)
    except OSError:
        log.exception("Not sent")
        raise


def by_socket(port: int):
    socket.create_connection((HOST, port)).sendall(b"pay")


def by_http_client(port: int):
    connection = http.client.HTTPConnection(HOST, port)
    connection.request("POST", "/")


def by_urllib(port: int):
    body = {"cents": 5}
    body["port"] = port
    urllib.request.urlopen(urllib.request.Request(f"http://{HOST}:{port}", json.dumps(body).encode()))


def by_requests(port: int):
    requests.post(f"http://{HOST}:{port}").raise_for_status()


def by_httpx(port: int):
    return httpx2.post(f"http://{HOST}:{port}", follow_redirects=True).json()


async def by_async_httpx(port: int):
    async with httpx2.AsyncClient(follow_redirects=True) as client:
        await client.post(f"http://{HOST}:{port}")


async def by_aiohttp(port: int):
    async with aiohttp.ClientSession() as session, session.post(f"http://{HOST}:{port}") as response:
        return await response.text()


async def by_asyncio(port: int):
    await asyncio.open_connection(HOST, port)


def by_psycopg(port: int):
    with psycopg.connect(host=HOST, port=port) as connection:
        connection.execute("delete from orders")


REDIRECTED = [by_urllib, by_requests, by_httpx, by_async_httpx, by_aiohttp]


@pytest.mark.parametrize("tool", [by_smtp, by_helper, by_socket, by_http_client, by_asyncio, by_psycopg, *REDIRECTED])
def test_a_connection_that_was_never_made_applied_nothing(guard, closed, tool):
    assert state_after(guard, tool, closed) == "NOT_APPLIED"


@pytest.mark.both_stores
@pytest.mark.parametrize("options", [{}, {"key": "port"}, {"timeout": 60}])
def test_the_calls_after_a_refused_connection_wait_for_nobody(guard, closed, options):
    send = guard.tool(by_smtp, **options)
    assert refused(NotApplied, send, closed).id != refused(NotApplied, send, closed).id
    assert guard.actions(needing_attention=True) == []


def after_a_commit(port: int):
    books.commit()
    by_smtp(port)


def after_a_change_in_memory(port: int):
    counts["sent"] = 1
    by_smtp(port)


def in_a_loop(port: int):
    for _ in range(2):
        by_smtp(port)


def in_a_builtin_loop(port: int):
    sorted([port, port], key=by_smtp)


def with_a_commit_in_its_arguments(port: int):
    by_smtp(books.commit() or port)


def with_a_commit_written_later(port: int):
    by_smtp(port) if books.commit() is None else None


def with_a_commit_on_the_way_out(port: int):
    try:
        by_smtp(port)
    finally:
        books.commit()


class Committing:
    def __enter__(self): ...

    def __exit__(self, *_):
        books.commit()


COMMITTING = Committing()


def inside_a_transaction(port: int):
    with COMMITTING:
        by_smtp(port)


def under_a_name_that_changed(port: int):
    step = books.commit
    step()
    step = str
    by_smtp(port)


def as_a_fallback(port: int):
    try:
        by_smtp(port)
    except OSError:
        raise TimeoutError("the second server never answered") from None


def after_a_receipt(port: int):
    current_action().record_receipt("tx_1")
    by_smtp(port)


def commit_and_give_coroutine(port: int):
    books.commit()
    return by_asyncio(port)


async def after_a_function_that_returned(port: int):
    await commit_and_give_coroutine(port)


RETRYING = requests.Session()
RETRYING.mount("http://", requests.adapters.HTTPAdapter(max_retries=1))


def with_a_client_that_retries(port: int):
    RETRYING.put(f"http://{HOST}:{port}")


class Till:
    @property
    def next_number(self):
        books.commit()
        return 1

    def __lshift__(self, _):
        books.commit()

    def close(self):
        books.commit()


TILL = Till()
PAYMENTS = (books.commit() for _ in range(1))
HOOKED = httpx2.Client(event_hooks={"request": [lambda _: books.commit()]})


def after_a_property(port: int):
    by_smtp(port * TILL.next_number)


def after_an_operator(port: int):
    TILL << port
    by_smtp(port)


def after_a_generator(port: int):
    list(PAYMENTS)
    by_smtp(port)


def commit_for(_):
    books.commit()


def after_a_callback(port: int):
    json.dumps(TILL, default=commit_for)
    by_smtp(port)


def with_something_to_close(port: int):
    with closing(TILL):
        by_smtp(port)


def after_a_hook(port: int):
    HOOKED.post(f"http://{HOST}:{port}")


class Announcing:
    def __init__(self, port):
        self.port = port

    def __enter__(self): ...

    def __exit__(self, *_):
        by_smtp(self.port)


def announcing(port):
    return Announcing(port)


def at_the_end_of_a_block(port: int):
    with announcing(port):
        books.commit()


def by_its_own_word(port: int):
    raise ConnectionRefusedError(port)


@pytest.mark.parametrize(
    "tool",
    [
        after_a_commit,
        after_a_change_in_memory,
        in_a_loop,
        in_a_builtin_loop,
        with_a_commit_in_its_arguments,
        with_a_commit_written_later,
        with_a_commit_on_the_way_out,
        inside_a_transaction,
        under_a_name_that_changed,
        as_a_fallback,
        after_a_receipt,
        commit_and_give_coroutine,
        after_a_function_that_returned,
        with_a_client_that_retries,
        after_a_property,
        after_an_operator,
        after_a_generator,
        after_a_callback,
        with_something_to_close,
        after_a_hook,
        at_the_end_of_a_block,
        by_its_own_word,
    ],
)
def test_a_refused_connection_proves_nothing_if_anything_else_may_have_run(guard, closed, tool):
    assert state_after(guard, tool, closed) == "EXECUTION_UNVERIFIED"


@pytest.mark.parametrize("tool", REDIRECTED)
def test_a_refused_connection_after_a_redirect_proves_nothing(guard, closed, tool):
    served = []

    class Redirecting(BaseHTTPRequestHandler):
        def do_POST(self):
            served.append(self.rfile.read(int(self.headers["content-length"] or 0)))
            self.send_response_only(303)
            self.send_header("location", f"http://{HOST}:{closed}")
            self.send_header("content-length", "0")
            self.end_headers()

    with HTTPServer((HOST, 0), Redirecting) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        assert (state_after(guard, tool, server.server_port), len(served)) == ("EXECUTION_UNVERIFIED", 1)


def test_source_that_was_replaced_after_it_was_loaded_proves_nothing(project, guard, closed):
    source = "import socket\ndef send(port: int):\n    {}()\n    socket.create_connection(('127.0.0.1', port))\n"
    file = project.write("mailer.py", source.format("pay"))
    send = guard.tool(runpy.run_path(str(file), {"pay": books.commit})["send"])
    project.write("mailer.py", source.format("str"))
    refused(OutcomeUnknown, send, closed)
