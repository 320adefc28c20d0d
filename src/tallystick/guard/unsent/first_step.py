"""Tells whether a tool failed at its very first step outside: a connection never made, or a mistyped query.

The same reading tells whether a tool that stopped in its framework's way, as with `ModelRetry`, had taken no step yet.

A tool that commits a refund and is then refused by the mail server raises the same error as one that only sends mail.
Nothing at run time shows the difference, since a database driver or an open socket writes without Python seeing it. So
the source of each function in the traceback is read. Whatever could have run in it, apart from the call that failed,
must be on a short list of things that change nothing outside, such as building a message. Anything else, or any doubt,
leaves the outcome unknown.

It is taken on trust that reading an item or an attribute that is no property, and an operator whose value is used,
change nothing. This runs only after an error, so a call that succeeds pays nothing for it.
"""

from __future__ import annotations

import ast
import builtins
import dis
import inspect
import linecache
import logging
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from email.message import Message
from functools import cached_property, partial
from itertools import dropwhile, islice, takewhile
from types import CodeType, MemberDescriptorType, ModuleType, TracebackType
from typing import Any

from tallystick.bytecode import codes_in
from tallystick.guard.unsent import statements
from tallystick.guard.unsent.clients import CLIENTS, is_a, never_connected, package_of

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Position = tuple[int, int]

_OUT_OF_ORDER = (
    ast.For,
    ast.AsyncFor,
    ast.While,
    ast.ListComp,
    ast.SetComp,
    ast.DictComp,
    ast.GeneratorExp,
    ast.IfExp,
)
"""Inside these, what is written later may have run earlier."""

_PURE_BUILTINS = (str, bytes, int, float, bool, len, repr, format, round, abs, isinstance, dict, list, tuple, set)
_PURE_MODULES = ("email.", "urllib.parse.", "base64.", "datetime.", "decimal.", "uuid.", "html.", "textwrap.")
_INTERRUPT = "langgraph.types.interrupt"
_PLAIN_EXCEPTIONS = ("pydantic_ai.exceptions.", "tallystick.")
"""Their constructors only keep what they are given."""
_PURE_NAMES = frozenset(
    {
        "json.dumps",
        "json.loads",
        "os.getenv",
        "re.fullmatch",
        "re.match",
        "re.search",
        _INTERRUPT,
        "_sqlite3.connect",
        "psycopg.connection.Connection.connect",
        "sqlalchemy.sql._elements_constructors.text",
        "sqlalchemy.orm.session.Session",
        "ssl.create_default_context",
        "tallystick.guard.actions.action.current_action",
        "http.client.HTTPConnection",
        "http.client.HTTPSConnection",
        "urllib.request.Request",
        "requests.sessions.Session",
        "aiohttp.client.ClientSession",
        "aiohttp.client.ClientTimeout",
        *(f"{httpx}.{name}" for httpx in ("httpx", "httpx2") for name in ("Client", "AsyncClient", "Timeout")),
    }
)
_LIBRARIES = frozenset({*CLIENTS, *statements.DRIVERS})
_WITHOUT_STATEMENT = ("connect", "cursor", "begin", "rollback", "close")
"""The methods of a database's connection that apply nothing."""
_MAPPING_READS = ("get", "items", "keys", "values", "copy")


def applied_nothing(function: Callable[..., Any], error: BaseException) -> bool:
    """Whether `error`, which the tool `function` raised, proves that it changed nothing."""
    try:
        return _failed_at_first_step(function, error)
    except Exception:  # noqa: BLE001 - others' source and objects. What cannot be read proves nothing
        return False


def _failed_at_first_step(function: Callable[..., Any], error: BaseException) -> bool:
    while isinstance(function, partial):
        function = function.func
    entries = list(dropwhile(lambda entry: entry.tb_frame.f_code is not function.__code__, _entries(error)))
    frames = [entry.tb_frame for entry in entries]
    own = list(takewhile(lambda entry: package_of(entry.tb_frame) not in _LIBRARIES, entries))
    if in_library := frames[len(own) :]:
        is_proven = never_connected(error, in_library) or statements.changed_nothing(error, in_library)
    else:
        is_proven = statements.was_not_compiled(error) and _FailedFunction(own[-1]).failed_in_sqlite()
    return bool(own) and is_proven and all(_FailedFunction(entry).did_nothing_else() for entry in own)


def stopped_before_any_step(functions: Iterable[object], stop: BaseException) -> bool:
    """Whether the tool had changed nothing when it raised `stop`. `functions` are the ways into its own code."""
    codes = [getattr(getattr(each, "func", each), "__code__", None) for each in functions]  # Of a partial too.
    entries = dropwhile(lambda entry: entry.tb_frame.f_code not in codes, _entries(stop))
    # A guarded function that the framework calls has the guard's frames around its body.
    own = [entry for entry in entries if package_of(entry.tb_frame) != "tallystick"]
    if own and f"{own[-1].tb_frame.f_globals.get('__name__')}.{own[-1].tb_frame.f_code.co_name}" == _INTERRUPT:
        own.pop()
    try:
        callers = [_FailedFunction(entry) for entry in own[:-1]]
        return _FailedFunction(own[-1]).only_stopped() and all(each.did_nothing_else() for each in callers)
    except Exception:  # noqa: BLE001 - as in `applied_nothing`
        return False


def _entries(error: BaseException) -> Iterator[TracebackType]:
    entry = error.__traceback__
    while entry:
        yield entry
        entry = entry.tb_next


class _FailedFunction:
    """One function of a traceback, with its source. Raises `LookupError` for what it cannot find or make out."""

    def __init__(self, entry: TracebackType) -> None:
        self._frame = frame = entry.tb_frame
        self._next_code = entry.tb_next.tb_frame.f_code if entry.tb_next else None
        code = frame.f_code
        self._tree = _source_of(code)
        self._body = [node for statement in self._tree.body for node in ast.walk(statement)]
        _, line, _, column = next(islice(code.co_positions(), entry.tb_lasti // 2, None))
        self._failed_at = (line or 0, column or 0)
        """Where the expression that failed ends."""
        started = [each for each in dis.get_instructions(code) if each.offset <= entry.tb_lasti]
        self._failed_in_call = "CALL" in started[-1].opname
        self._failed_in_raise = started[-1].opname == "RAISE_VARARGS"
        self._bindings = Counter(
            node.arg if isinstance(node, ast.arg) else node.id
            for node in ast.walk(self._tree)
            if isinstance(node, ast.arg) or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
        )

    def failed_in_sqlite(self) -> bool:
        return self._is_sqlite_statement(self._failed_call(list(ast.walk(self._tree))))

    def did_nothing_else(self) -> bool:
        failed = self._failed_call(self._body)
        if not self._is_what_failed(failed):
            return False
        around = [node for node in self._body if node is not failed and failed in ast.walk(node)]
        if any(isinstance(node, _OUT_OF_ORDER) and not _starts_with(node, failed) for node in around):
            return False
        may_have_run = [node for node in self._body if _end(node) <= self._failed_at and node not in around]
        for node in around:
            if isinstance(node, _OUT_OF_ORDER):  # It never started, though its element is written before the call.
                unreached = set(ast.walk(getattr(node, "elt", ast.Pass())))
                may_have_run = [each for each in may_have_run if each not in unreached]
        return self._changed_nothing(may_have_run, around, failed)

    def only_stopped(self) -> bool:
        """For the function that raised the stop, or called `interrupt`. Neither changes anything, even in a loop."""
        stop: ast.AST
        if self._failed_in_raise and self._next_code is None:
            stop = next(node for node in self._body if isinstance(node, ast.Raise) and _end(node) == self._failed_at)
        else:
            stop = call = self._failed_call(self._body)
            if _name_of(self._value_of(call.func)) != _INTERRUPT:
                return False
        around = [node for node in self._body if node is not stop and stop in ast.walk(node)]
        repeated = {inner for node in around if isinstance(node, _OUT_OF_ORDER) for inner in ast.walk(node)}
        earlier = [node for node in self._body if _end(node) <= self._failed_at and node not in around]
        return self._changed_nothing([*earlier, *repeated], around, stop)

    def _changed_nothing(self, before: list[ast.AST], around: list[ast.AST], failed: ast.AST) -> bool:
        """`before` may have run before `failed`, and `around` are the nodes that hold it."""
        may_have_run = before + [inner for node in around for inner in _run_on_the_way_out(node)]
        if not all(self._is_harmless(node) for node in may_have_run if node is not failed):
            return False
        callees = {node.func for node in ast.walk(self._tree) if isinstance(node, ast.Call)}
        if any(self._may_run_unseen(node) for node in may_have_run if node not in callees):
            return False
        # The end of a `with` block can commit, so each must be over something that was made here, and checked above.
        blocks = [node for node in around if isinstance(node, ast.With | ast.AsyncWith)]
        managers = [item.context_expr for block in blocks for item in block.items]
        return all(isinstance(each, ast.Call) or self._is_database(each) for each in managers)

    def _failed_call(self, nodes: list[ast.AST]) -> ast.Call:
        for node in nodes:
            if isinstance(node, ast.Call) and _end(node) == self._failed_at:
                return node
            # Python 3.11 places a failure to enter a block at the whole statement.
            if isinstance(node, ast.AsyncWith) and _end(node) == self._failed_at and self._is_entering(node):
                self._failed_at = _end(node.items[-1].context_expr)
                return self._failed_call([node.items[-1].context_expr])
        raise LookupError("what failed is not a call")

    def _is_entering(self, block: ast.AsyncWith) -> bool:
        """Its last item never got its name, so its body never started."""
        name = block.items[-1].optional_vars
        if not isinstance(name, ast.Name) or self._frame.f_lineno != block.lineno:
            return False
        return name.id not in self._frame.f_locals and self._bindings[name.id] == 1

    def _is_what_failed(self, call: ast.Call) -> bool:
        """Whether the next frame of the traceback is all that this call did."""
        if self._is_sqlite_statement(call):
            return self._failed_in_call
        callee = self._value_of(call.func)
        if _name_of(callee).partition(".")[0] in _LIBRARIES:
            return True
        # From Python 3.12 a failure to leave a `with` block is placed at the call that made its manager.
        if getattr(callee, "__code__", None) is not self._next_code:
            return False
        if inspect.iscoroutinefunction(callee):
            return True
        # A built-in such as `sorted` calls back many times. And a function that returned, for its result to fail when
        # it was awaited or entered, has left no frame to read.
        return self._failed_in_call and inspect.isfunction(callee)

    def _is_sqlite_statement(self, call: ast.Call) -> bool:
        if not isinstance(call.func, ast.Attribute) or call.func.attr != "execute":
            return False
        owner = call.func.value
        if isinstance(owner, ast.Call):
            return self._value_of(owner.func) is sqlite3.connect
        return type(self._value_of(owner)) in (sqlite3.Connection, sqlite3.Cursor)

    def _is_database(self, node: ast.expr) -> bool:
        """A connection, cursor, engine or session. An error rolls back a `with` block over one."""
        value = self._value_of(node)
        if type(value) in (sqlite3.Connection, sqlite3.Cursor) or is_a(value, "psycopg", "Connection", "Cursor"):
            return True
        return is_a(value, "sqlalchemy", "Engine", "Connection") or is_a(value, "sqlalchemy.orm", "Session")

    def _is_harmless(self, node: ast.AST) -> bool:
        match node:
            case ast.Call():
                return self._is_pure(node)
            case ast.Expr(value=value):  # As in `queue << job`, which is written for its effect alone.
                return isinstance(value, ast.Call | ast.Constant)
            case ast.Subscript(ctx=ast.Store() | ast.Del()):
                return self._is_being_built(node.value)
            case ast.AugAssign(target=ast.Name(id=name)):
                return isinstance(self._frame.f_locals.get(name), str | bytes | int | float)
            case ast.Attribute(ctx=ast.Store(), attr="row_factory"):
                return self._is_database(node.value)
            case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Global() | ast.Nonlocal():
                return False
            case ast.Await() | ast.With() | ast.AsyncWith() | ast.AsyncFor() | ast.Yield() | ast.YieldFrom():
                return False
        return not isinstance(node, _Function | ast.ClassDef | ast.Lambda)

    def _may_run_unseen(self, node: ast.AST) -> bool:
        """A property, a generator or a callback: code of the program's that runs with no call written for it."""
        if not isinstance(node, ast.Name | ast.Attribute):
            return False
        try:
            value = self._value_of(node)
        except (LookupError, AttributeError):
            return False
        if isinstance(value, property):
            value = value.fget
        elif isinstance(value, cached_property):
            value = value.func
        if inspect.isroutine(value):
            name = _name_of(value)
            return not (name.startswith("tallystick.") or _is_in_pure_module(name))
        return isinstance(value, partial) or inspect.isgenerator(value)

    def _is_pure(self, call: ast.Call) -> bool:
        if isinstance(call.func, ast.Attribute):
            owner = call.func.value
            if self._is_being_built(owner):
                return True
            if isinstance(owner, ast.Constant | ast.JoinedStr | ast.Call):
                return self._gives_text(owner)
            if self._is_database(owner):
                return call.func.attr in _WITHOUT_STATEMENT
            value = self._value_of(owner)
            if type(value) in (str, bytes, int, float) or isinstance(value, logging.Logger):
                return True
            if type(value) is dict or _name_of(type(value)) == "os._Environ":
                return call.func.attr in _MAPPING_READS
        callee = self._value_of(call.func)
        if is_a(callee, "sqlalchemy.orm", "sessionmaker"):
            return True
        if callee is closing:  # To close something else, such as an upload, may be what applies it.
            return all(isinstance(each, ast.Call) or self._is_database(each) for each in call.args)
        if callee is print:
            return not call.keywords
        if inspect.isclass(callee) and issubclass(callee, BaseException):
            constructor = callee.__init__
            return not inspect.isfunction(constructor) or _name_of(constructor).startswith(_PLAIN_EXCEPTIONS)
        name = _name_of(callee)
        return callee in _PURE_BUILTINS or name in _PURE_NAMES or _is_in_pure_module(name)

    def _gives_text(self, node: ast.expr) -> bool:
        if not isinstance(node, ast.Call):
            return True
        if isinstance(node.func, ast.Attribute) and isinstance(node.func.value, ast.Call):
            return self._gives_text(node.func.value)
        name = _name_of(self._value_of(node.func))
        return name == "json.dumps" or name.startswith(("builtins.str", "urllib.parse.", "base64.", "datetime."))

    def _is_being_built(self, node: ast.expr) -> bool:
        """A message, or a list or dict that was made in this function."""
        if not isinstance(node, ast.Name):
            return False
        value = self._value_of(node)
        if isinstance(value, Message) and _name_of(type(value)).startswith("email."):
            return True
        return any(
            isinstance(each, ast.Assign)
            and isinstance(each.value, ast.Dict | ast.List)
            and [getattr(target, "id", None) for target in each.targets] == [node.id]
            for each in ast.walk(self._tree)
        )

    def _value_of(self, node: ast.expr) -> Any:
        """What a dotted name stood for. No property or other code of the program is run to find out."""
        if isinstance(node, ast.Attribute):
            owner = self._value_of(node.value)
            found = inspect.getattr_static(owner, node.attr)
            if isinstance(found, MemberDescriptorType):
                return getattr(owner, node.attr)
            return found.__func__ if isinstance(found, classmethod | staticmethod) else found
        if not isinstance(node, ast.Name) or self._bindings[node.id] > 1:
            raise LookupError("it has no name, or one that has stood for several things")
        if self._bindings[node.id] or node.id in self._frame.f_locals:
            return self._frame.f_locals[node.id]
        return (vars(builtins) | self._frame.f_globals)[node.id]


def _source_of(code: CodeType) -> _Function:
    """The file must still compile to the code that ran, since a deploy may have replaced it."""
    tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    if code in codes_in(compile(tree, code.co_filename, "exec", dont_inherit=True)):
        for node in ast.walk(tree):
            if isinstance(node, _Function) and node.name == code.co_name:
                first_line = min(each.lineno for each in (node, *node.decorator_list))
                if first_line == code.co_firstlineno:
                    return node
    raise LookupError("its source is not at hand")


def _starts_with(loop: ast.AST, call: ast.Call) -> bool:
    """Whether the call gives what the loop goes over, and so runs once, before it."""
    first = getattr(loop, "generators", [loop])[0]
    return isinstance(first, ast.For | ast.comprehension) and call in ast.walk(first.iter)


def _run_on_the_way_out(node: ast.AST) -> list[ast.AST]:
    if not isinstance(node, ast.Try | ast.TryStar):
        return []
    return [inner for each in (*node.handlers, *node.finalbody) for inner in ast.walk(each)]


def _end(node: ast.AST) -> _Position:
    return getattr(node, "end_lineno", 0), getattr(node, "end_col_offset", 0)


def _name_of(value: Any) -> str:
    """With its module. Blank for what is neither a function nor a class."""
    if isinstance(value, ModuleType) or not (inspect.isroutine(value) or inspect.isclass(value)):
        return ""
    owner = getattr(value, "__objclass__", getattr(value, "__func__", value))
    return f"{getattr(owner, '__module__', None)}.{value.__qualname__}"


def _is_in_pure_module(name: str) -> bool:
    return name.startswith(_PURE_MODULES) and not name.startswith(
        ("email.generator.", "base64.encode", "base64.decode")
    )
