"""A Python function as the candidate. Its own exceptions fail the case; those of an API or the network do not."""

from __future__ import annotations

import asyncio
import copy
import errno
import inspect
import linecache
import re
import traceback
from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

import msgspec

from tallystick.documents.nesting import decode_json
from tallystick.documents.settings import Place
from tallystick.errors import LedgerError, describe
from tallystick.evals.candidates import envelopes
from tallystick.evals.candidates.calls import CallFailed, Next, http_failure
from tallystick.evals.candidates.code.sources import MODEL_CLIENTS
from tallystick.evals.candidates.code.watchdog import Watchdog
from tallystick.evals.candidates.definitions import PythonCandidate
from tallystick.evals.candidates.passages import read_passages
from tallystick.evals.candidates.prompts import Prompt
from tallystick.evals.candidates.replies import Reply
from tallystick.evals.datasets.cases import Case
from tallystick.evals.suite.templates import Templates
from tallystick.threads import DaemonThreads

# Known by name, so that none of these libraries has to be installed or imported.
_NETWORK_CLIENTS = {
    *("aiohttp", "botocore", "google", "grpc", "http", "httpcore", "httpcore2", "httpx", "httpx2"),
    *("requests", "socket", "ssl", "urllib", "urllib3"),
}
_TIED_TO_LOOP_OR_THREAD = re.compile(
    "a different (event )?loop|Event loop is closed|in that same thread|only works in main thread"
)
_NETWORK_ERRNOS = frozenset({errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH, errno.EMFILE})


class FunctionCaller:
    timeout = 300.0
    retries = 0  # The function may have effects, and its own client retries already.
    start_slowly = False
    priced = None
    uncappable = None  # Its first reply shows whether it reports a cost.

    def __init__(self, candidate: PythonCandidate, templates: Templates, place: Place) -> None:
        function = templates.code.function(candidate.python, place["python"], candidate.sources)
        self.label = function.name
        self.identity: dict[str, Any] = {"python": function.name, "files": function.files}
        self.reuse: Literal["always", "to resume", "never"] = "to resume" if function.is_all_in_files else "never"
        self.watch = function.watch
        self.watchdog = Watchdog(self.label)
        self._function = function.call
        self._threads = DaemonThreads()
        try:
            signature = inspect.signature(function.call)
        except ValueError:
            signature = inspect.signature(lambda prompt: prompt)
        self.takes_case = "case" in list(signature.parameters)[1:]
        self._takes_system = "system" in signature.parameters or candidate.system is not None
        extras = ["case"] * self.takes_case + ["system"] * self._takes_system
        try:
            signature.bind("", **dict.fromkeys(extras))
        except TypeError as error:
            wanted = ", ".join(["prompt", *extras])
            raise place["python"].error(
                f"{function.name} cannot be called ({error}). Let it take ({wanted})."
            ) from None

    def vet(self, prompt: Prompt, case: Case) -> None:
        pass

    async def call(self, prompt: Prompt, case: Case) -> Reply:
        messages = prompt.messages()
        extras: dict[str, Any] = {"case": copy.deepcopy(case.row)} if self.takes_case else {}
        if prompt.system is not None and self._takes_system:
            extras["system"] = prompt.system
        elif prompt.system is not None:
            messages = [{"role": "system", "content": prompt.system}, *messages]
        plain = len(messages) == 1 and isinstance(messages[0]["content"], str)
        call = partial(self._function, messages[0]["content"] if plain else copy.deepcopy(messages), **extras)
        watched = partial(self.watchdog.watching, case.mention, self.timeout)
        self.watchdog.start()
        try:
            with self.watch.entered(is_sealed=case.origin.seal is not None):
                if inspect.iscoroutinefunction(self._function):
                    result = call()
                else:
                    result = await asyncio.wrap_future(self._threads.submit(watched()(call)))
                if inspect.isawaitable(result):
                    with watched():
                        result = await result
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise CallFailed("harness", "something that the function waited for was cancelled", Next.GIVE_UP) from None
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            if failure := outside_failure(error):
                raise failure from error
            if lost := next((each for each in _causes(error) if isinstance(each, LedgerError)), None):
                # Not tried again: the function's earlier writes would be held as repeats.
                raise CallFailed("harness", describe(lost), Next.GIVE_UP) from error
            return Reply("", crash=describe(error))
        reply = reply_from(result)
        if not isinstance(result, Reply) and (problem := envelopes.error_in(reply.text)):
            raise CallFailed("api", f"the function returned an API's error, and no answer ({problem})", Next.RETRY)
        return reply

    async def aclose(self) -> None:
        self.watchdog.close()


def reply_from(result: object) -> Reply:
    if result is None:
        return Reply("", crash="the function returned None")
    if isinstance(result, bytes):
        result = result.decode(errors="replace")
    if isinstance(result, str):
        return Reply(result.encode(errors="replace").decode())
    try:
        if isinstance(result, Reply):
            context = read_passages(decode_json(_encode_retrieved(result.context).decode()))
            checked = msgspec.structs.replace(result, context=context)
            return msgspec.json.decode(msgspec.json.encode(checked), type=Reply)
        return Reply(msgspec.json.Encoder(decimal_format="number").encode(result).decode())
    except (TypeError, ValueError, RecursionError) as error:
        message = f"the function's result cannot be used ({describe(error)}). Return text, JSON data or a Reply."
        raise CallFailed("harness", message, Next.GIVE_UP) from None


def _as_data(value: Any) -> Any:
    """Retrievers give NumPy's numbers and Pydantic's models, such as LangChain's `Document`."""
    convert = getattr(value, "tolist", None) or getattr(value, "model_dump", None)
    if convert is None:
        raise TypeError(f"its context holds a {type(value).__name__}, which is not JSON data")
    return convert()


_encode_retrieved = msgspec.json.Encoder(enc_hook=_as_data, decimal_format="number").encode


def _causes(error: BaseException | None, depth: int = 0) -> Iterator[BaseException]:
    if error is not None and depth < 20:
        yield error
        if isinstance(error, BaseExceptionGroup):
            for inner in error.exceptions:
                yield from _causes(inner, depth + 1)
        yield from _causes(error.__cause__ or (None if error.__suppress_context__ else error.__context__), depth + 1)


def outside_failure(raised: BaseException) -> CallFailed | None:
    """The API, network or timeout error behind an exception, also when the candidate wrapped it in its own."""
    for error in _causes(raised):
        if "resolve authentication method" in str(error):
            return CallFailed("harness", "The function's SDK found no key. Set ANTHROPIC_API_KEY.", Next.FIX_SETUP)
        if _TIED_TO_LOOP_OR_THREAD.search(str(error)):
            fix = "Calls run on the runner's threads and event loop, so make that object inside the function."
            return CallFailed("harness", f"{describe(error)} {fix}", Next.GIVE_UP)
        kinds = type(error).__mro__
        if any("Timeout" in kind.__name__ for kind in kinds):
            return CallFailed("timeout", describe(error), Next.RETRY)
        libraries = {kind.__module__.partition(".")[0] for kind in kinds}
        from_client = not libraries.isdisjoint(MODEL_CLIENTS | _NETWORK_CLIENTS)
        response = getattr(error, "response", None)
        status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
        if from_client and status is None:
            status = getattr(error, "status", None)  # As urllib and aiohttp name it.
        if from_client and isinstance(status, int):
            headers = getattr(response, "headers", {})
            failure = http_failure(status, describe(error), headers, getattr(error, "error_code", None))
            if failure.then in (Next.FIX_SETUP, Next.DOUBT_SETUP) and libraries.isdisjoint(MODEL_CLIENTS):
                failure.then = Next.GIVE_UP  # Another service's 404 says nothing of the other cases.
            return failure
        if (
            from_client
            or isinstance(error, ConnectionError)
            or (isinstance(error, OSError) and error.errno in _NETWORK_ERRNOS)
        ):
            return CallFailed("api", describe(error), Next.RETRY)
        if (body := _error_body(error)) is not None:
            return CallFailed("api", f"HTTP 200, but the body is an error: {body!r:.300}", Next.RETRY)
    return None


def _error_body(error: BaseException) -> object:
    """Under HTTP 200 the SDK hands an error back as a message with no content, and the code that reads it fails.

    The exception alone looks like any bug. It counts when such a message is in a variable of that code, or when the
    content was found to be None straight after the call, as in `create(…).content[0]`.
    """
    if isinstance(error, TypeError) and "'NoneType' object is not" in str(error) and _reads_fresh_content(error):
        return "a message with no content"
    for frame, _ in traceback.walk_tb(error.__traceback__):
        for value in list(frame.f_locals.values()):
            kind = type(value)
            is_message = kind.__name__.endswith("Message") or "Message[" in kind.__name__
            if is_message and kind.__module__.startswith("anthropic.") and getattr(value, "type", None) == "error":
                return getattr(value, "error", None)
    return None


def _reads_fresh_content(error: BaseException) -> bool:
    """Whether the expression that failed takes `.content` of what `messages.create` returns."""
    where = traceback.extract_tb(error.__traceback__)[-1]
    lines = linecache.getlines(where.filename)[(where.lineno or 1) - 1 : where.end_lineno]
    return bool(re.search(r"messages\.create\(.*\)\s*\.content\b", "".join(lines), re.DOTALL))
