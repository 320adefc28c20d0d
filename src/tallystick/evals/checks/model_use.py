"""Tells from a function's code, without calling it, whether it reaches a model.

It follows the names that the function uses through the user's own code. What its file merely imports does not count,
since a plain check often shares a file with the candidate.
"""

from __future__ import annotations

import dis
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType

from tallystick.bytecode import codes_in
from tallystick.evals.candidates.code.snapshot import is_users

_LIBRARY = re.compile(
    r"(anthropic|claude_agent_sdk|openai|litellm|ollama|cohere|mistralai|groq|vertexai|google\.(genai|generativeai)"
    r"|langchain_(anthropic|openai|aws|ollama|google_\w+)|langchain\.chat_models|pydantic_ai|instructor|dspy)(?=\.|$)"
)
_ADDRESS = re.compile(r"/v1/messages|/chat/completions|/v1/responses|:generateContent|bedrock-runtime")


def model_reached(function: object, package: str | None) -> str | None:
    """The library, or the part of an API's address, that gives it away. `package` is followed as the user's own."""
    waiting = [function]
    seen: dict[int, object] = {}
    names: set[str] = set()
    holders: list[object] = []
    while waiting:
        if id(value := waiting.pop()) not in seen:
            seen[id(value)] = value
            if found := _sign(value):
                return found
            if isinstance(value, FunctionType) and _is_own(value, package):
                for code in codes_in(value.__code__):
                    names.update(code.co_names)
                    waiting += _used_by(code, value)
            elif _is_own(value, package):
                holders.append(value)
            waiting += _inside(value, package)
        if not waiting:
            # Of the user's modules, classes and objects, only the attributes that some code names.
            members = (getattr(each, "__dict__", {}).get(name) for each in holders for name in (*names, *_IMPLIED))
            waiting = [each for each in members if id(each) not in seen]
    return None


_IMPLIED = ("__init__", "__call__")


def _sign(value: object) -> str | None:
    if isinstance(value, _Import):
        found = _LIBRARY.match(value)
    elif isinstance(value, str):
        found = _ADDRESS.search(value) if len(value.split()) == 1 else None
    else:
        found = _LIBRARY.match(_module_name(value))
    return found[0] if found else None


class _Import(str):
    """The name in an import statement."""

    __slots__ = ()


def _module_name(value: object) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    return str((value if isinstance(value, FunctionType | type) else type(value)).__module__)


def _is_own(value: object, package: str | None) -> bool:
    if _module_name(value).partition(".")[0] == package:
        return True
    if isinstance(value, FunctionType):
        return is_users(Path(value.__code__.co_filename))
    module = value if isinstance(value, ModuleType) else sys.modules.get(_module_name(value))
    file = getattr(module, "__dict__", {}).get("__file__")
    return isinstance(file, str) and is_users(Path(file))


def _used_by(code: CodeType, function: FunctionType) -> Iterator[object]:
    yield from code.co_consts
    module = ""
    for step in dis.get_instructions(code):
        if step.opname == "LOAD_GLOBAL":
            yield function.__globals__.get(step.argval)
        elif step.opname == "IMPORT_NAME":
            module = step.argval
            yield _Import(module)
            yield sys.modules.get(module)
        elif step.opname == "IMPORT_FROM":
            yield _Import(f"{module}.{step.argval}")


def _inside(value: object, package: str | None) -> Iterator[object]:
    """What a wrapper stands for, and what a function or an object carries with it."""
    if isinstance(value, partial):
        yield from (value.func, *value.args, *value.keywords.values())
    elif isinstance(value, MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, staticmethod | classmethod):
        yield value.__func__
    elif isinstance(value, FunctionType):
        yield from (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # It has no value yet.
                yield cell.cell_contents
    elif _is_own(value, package):
        yield from value.__bases__ if isinstance(value, type) else [type(value)]
    if callable(value):
        yield getattr(value, "__dict__", {}).get("__wrapped__")
