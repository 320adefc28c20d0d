"""What commands share: exit codes, options, and ways to write."""

from __future__ import annotations

import enum
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO, Literal, NoReturn, TextIO

import typer

from tallystick.documents.printing import inert, make_inert, one_line
from tallystick.errors import InputError
from tallystick.locales import languages
from tallystick.system import streams
from tallystick.system.files import cause_and_fix, require_file_name

if TYPE_CHECKING:
    from rich.console import RenderableType

    from tallystick.config.database import Address
    from tallystick.evals.storage.history import History
    from tallystick.ledger import Ledger

JsonOption = Annotated[bool, typer.Option("--json", help="Write only JSON to standard output.")]
LedgerOption = Annotated[
    str | None, typer.Option("--ledger", metavar="FILE|URL", help="The ledger to use in place of the project's.")
]
ByOption = Annotated[str | None, typer.Option(metavar="NAME", help="Who does this; by default, your account.")]
NoteOption = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the record.")]

_WIDEST_COLUMN = 60
"""A longer cell is not cut. It pushes the rest of its own row along."""


if TYPE_CHECKING:
    Language = str
else:
    Language = Literal[languages()]  # Typer offers these as the choices.

LanguageOption = Annotated[Language, typer.Option(help="Of the HTML report.")]


class Exit(enum.IntEnum):
    PASS = 0
    BLOCK = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3
    INTERRUPTED = 130


class Format(enum.StrEnum):
    CSV = "csv"
    JSONL = "jsonl"
    JSON = "json"
    JUNIT = "junit"
    MARKDOWN = "markdown"
    HTML = "html"


# How each report starts. Any other file may be the cases or the suite, which a slip of the hand must not destroy.
_STARTS = {
    Format.CSV: rb'(\xef\xbb\xbf)?"?id"?,"?repeat"?,"?status',
    Format.JSONL: rb'{"id":.*"repeat":0,"status"',
    Format.JUNIT: rb"(?s)<\?xml.*<testsuite",
    Format.MARKDOWN: rb"## \S+ (PASS|BLOCK|INCONCLUSIVE): ",
    Format.HTML: rb'(?s)<!doctype html>.*<meta name="generator" content="Tallystick">',
    Format.JSON: rb'{\s*"run":',
}


def reserve_stdout() -> None:
    """From now on, what users' code and its child processes print goes to standard error.

    It is never undone, because a candidate that timed out may go on printing from its thread.
    """
    _stdout(), stderr()
    os.dup2(2, 1)


@cache
def _stdout() -> TextIO:
    stream = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors=streams.READABLY)
    streams.name_broken_pipes(stream)
    return make_inert(stream)


@cache
def stderr() -> TextIO:
    """The command's own, which still speaks when users' code has been silenced."""
    return make_inert(os.fdopen(os.dup(2), "w", buffering=1, encoding=sys.stderr.encoding, errors=streams.READABLY))


def fail(code: str, message: str, status: Exit) -> NoReturn:
    print(f"Error: {one_line(message)}", file=stderr())
    if "--json" in sys.argv:
        write_json({"error": {"code": code, "message": message.encode(errors="replace").decode()}})
    sys.exit(status)


def refuse_options(context: typer.Context, when: str, *options: str) -> None:
    """Refuses those of `options` that were typed, since the command would seem to have honoured them.

    `when` ends the sentence "It has no effect …". An option that repeats its default counts as typed.
    """
    names = {option: str(each.name) for each in context.command.params for option in each.opts}
    sources = {option: context.get_parameter_source(names[option]) for option in options}
    typed = [option for option, source in sources.items() if source and source.name == "COMMANDLINE"]
    if len(typed) == 1:
        raise InputError(f"{typed[0]} has no effect {when}, so nothing was done. Leave it out.")
    if typed:
        raise InputError(f"{' and '.join(typed)} have no effect {when}, so nothing was done. Leave them out.")


def who(given: str | None) -> str:
    from tallystick.identity import account

    return account() if given is None else given


def require_leave_to_export(folder: Path = Path()) -> None:
    from tallystick.config import find_project

    find_project(folder).organisation[0].require("export", who(None))


def ledger_path(given: str | None) -> Address:
    from tallystick.config import find_project
    from tallystick.config.database import is_url

    if given and not is_url(given) and "${" not in given:
        return Path(given)  # Without reading tallystick.yaml, which may be broken.
    project = find_project(Path())
    if not given and project.file is None and not Path(str(project.ledger_path)).exists():
        from tallystick.integrations.claude_code.undo.journal import find_journal

        project = find_journal(Path()) or project
    return project.ledger_at(given)


def open_ledger(given: str | None) -> Ledger:
    """It never starts one."""
    from tallystick.ledger import Ledger

    return Ledger(ledger_path(given), create=False)


def open_history(given: str | None) -> History:
    """It never starts a ledger."""
    from tallystick.evals.storage.history import History

    return History(ledger_path(given), create=False)


def json_bytes(value: Any) -> bytes:
    import msgspec

    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def answer(as_json: bool, value: Any, shown: str | Iterable[RenderableType]) -> None:
    """A command's result: `value` as JSON, or else a text or a view's parts. A generator runs only if it is shown."""
    if as_json:
        write_json(value)
    elif isinstance(shown, str):
        print(shown)
    else:
        show(shown)


def write_json(value: Any) -> None:
    write_encoded_json(json_bytes(value))


def write_encoded_json(data: bytes) -> None:
    write_bytes(streams.json_for(_stdout(), data))


def may_be_a_log() -> bool:
    """Whether a CI runner may be reading standard output. It reads from a pipe or a terminal, and never a file."""
    return not stat.S_ISREG(os.fstat(_stdout().fileno()).st_mode)


def write_bytes(data: bytes, path: Path | None = None) -> None:
    if path is None:
        _stdout().buffer.write(inert(data.decode()).encode())
        _stdout().flush()
        return
    with _writing(path):
        path.write_bytes(data)


@contextmanager
def new_file(path: Path | None) -> Iterator[BinaryIO]:
    """Standard output, or a file that does not exist yet. It is removed again if the work fails."""
    if path is None:
        yield _stdout().buffer
        _stdout().flush()
        return
    with _writing(path), path.open("xb") as file:
        try:
            yield file
        except BaseException:
            with suppress(OSError):
                file.close()  # Windows removes no file that is open.
            path.unlink()
            raise


def check_destination(path: Path, form: Format) -> None:
    """Refuses, before any work, a place that cannot be written or a file that is not an earlier report."""
    if path.suffix.lower() in (".xlsx", ".xls"):
        raise InputError("a workbook cannot be written. Export a .csv file, which spreadsheets open.", str(path))
    with _writing(path):
        if not path.exists():
            path.touch()
            path.unlink()
        if not (path.is_file() or path.is_dir()):
            return
        with path.open("r+b") as file:
            start = file.read(1000)
    if start and not re.match(_STARTS[form], start):
        raise InputError(f"this is not a {form} report, and would be overwritten. Choose another name.", str(path))


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        require_file_name(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise InputError(f"cannot write the file {cause_and_fix(error, 'Choose another path.')}", str(path)) from None


def show(parts: Iterable[RenderableType]) -> None:
    """A plain string is written as it is, with no markup and no wrapping."""
    from rich.console import Console, Group

    from tallystick.documents.layout import plain

    for is_string, group in groupby(parts, lambda part: isinstance(part, str)):
        if is_string:
            print(*group, sep="\n", file=_stdout(), flush=True)
        elif _stdout().isatty():
            Console(file=_stdout()).print(Group(*group))
        else:
            print(plain(group), file=_stdout(), flush=True)


def in_columns(header: list[str], rows: Iterable[list[str]]) -> str:
    """A table with one line to a row, so that an id can be copied. Rich's tables fold ids, and are slow when long."""
    from rich.cells import cell_len

    shown = cache(one_line)
    lines = [header, *(list(map(shown, row)) for row in rows)]
    widths = [min(max(map(cell_len, column)), _WIDEST_COLUMN) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)).rstrip()
        for line in lines
    )


def keep_from_git(secret: Path) -> None:
    """Names the file in the .gitignore beside it."""
    listing, name = secret.with_name(".gitignore"), re.sub(r"[\\*?\[ ]", r"\\\g<0>", secret.name)
    try:
        with listing.open("a", encoding="utf-8", newline="") as file:
            file.write(f"\n/{name}\n" if file.tell() else f"/{name}\n")
    except OSError as error:
        raise InputError(
            f"cannot list {secret.name} here ({error.strerror}). Keep it out of git.", str(listing)
        ) from None
