"""Loads a suite's datasets into cases, each with an id of its own and a digest of its content."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import cast

import msgspec

from tallystick.digest import digest
from tallystick.documents.printing import inert, one_line
from tallystick.documents.settings import Place
from tallystick.errors import InputError
from tallystick.evals.datasets.includes import Includes, including
from tallystick.evals.datasets.normalise import normalise
from tallystick.evals.datasets.packing import PackedList
from tallystick.evals.datasets.seals import SEALED_SUFFIX, Opened, Seal
from tallystick.evals.datasets.tables import Row, as_text, column_key, read_rows
from tallystick.evals.datasets.tables.paths import ABSENT, columns_for, value_at, why_absent
from tallystick.evals.datasets.tables.rows import row_of
from tallystick.evals.datasets.tables.structured import yaml_row
from tallystick.evals.suite.suite import Dataset, Provenance

Unseal = Callable[[Path], Opened | int]
"""Opens a sealed holdout, or leaves it shut and gives only the number of its cases."""

_SUMS = frozenset({"total", "totals", "合計", "総計", "計"})


class DatasetOrigin(msgspec.Struct, frozen=True):
    """What the cases of one dataset share."""

    name: str
    folder: Path
    role: str
    number: int = 0
    provenance: Provenance = Provenance()
    was_holdout: bool = False
    seal: Seal | None = None
    holdout: str = ""
    min_slice: int = 0
    attachments: Mapping[str, bytes] | None = None
    """Those that were sealed with the cases."""
    fault: str = ""
    """The suite's fault that these cases are run under."""


class Case(msgspec.Struct):
    id: str
    """The `id` column, or else the case's number in the suite."""
    row: Row
    digest: str
    origin: DatasetOrigin
    line: int
    slices: tuple[str, ...] = ()
    copy_of: str = ""
    """The same for all the rows that are one case. Empty for a row that has no copy."""
    attached: str = ""
    """The marks of the files that its row names and that are sent with it, once its prompts are rendered."""

    @property
    def where(self) -> str:
        return f"{self.origin.name}:{self.line}"

    @property
    def mention(self) -> str:
        """For a message. A holdout's case is named only by its place."""
        if self.origin.role == "holdout":
            return f"the case at {inert(one_line(self.where))}"
        return inert(one_line(f"case {self.id!r:.60} at {self.where}"))

    @property
    def has_id(self) -> bool:
        return "id" in self.row


class _PackedCase(msgspec.Struct, gc=False):
    """Reads like a `Case`, but keeps its id, row, digest and line in a packed list."""

    packed: PackedList[tuple[str, Row, str, int]]
    place: int
    origin: DatasetOrigin
    slices: tuple[str, ...] = ()
    copy_of: str = ""
    attached: str = ""

    id = property(lambda self: self.packed[self.place][0])
    row = property(lambda self: self.packed[self.place][1])
    digest = property(lambda self: self.packed[self.place][2])
    line = property(lambda self: self.packed[self.place][3])
    where = Case.where
    mention = Case.mention
    has_id = Case.has_id


def id_of(value: object) -> str:
    if type(value) is float and value.is_integer():
        value = int(value)  # As pandas writes the whole numbers of a column with a gap.
    return normalise(as_text(value)).strip()


def load_cases(
    datasets: list[str | Dataset],
    folder: Path,
    place: Place,
    wanted: Collection[str],
    unseal: Unseal | None = None,
    *,
    in_order: bool = False,
    includes: Includes | None = None,
) -> list[Case]:
    """Raises `InputError` for an empty dataset, and for an id that is blank or used twice.

    `in_order` says that they will mostly be read from first to last, which lets many be packed. The files that
    cases name must be in the project that holds `folder`, unless `includes` says otherwise.
    """
    if not datasets:
        raise place.error("there are no cases. Add a dataset, such as `- {file: cases.csv}`.")
    cases = list[Case]()
    ids = set[str]()
    left_shut = 0
    packed = PackedList[tuple[str, Row, str, int]]()
    for index, entry in enumerate(datasets):
        dataset = Dataset(file=entry) if isinstance(entry, str) else entry
        mapped = dataset.columns or {}
        sought = {"id", *wanted, *including(wanted)}.union(*map(columns_for, mapped.values()))
        opened = _open(dataset, folder, place[index], sought, unseal)
        if isinstance(opened, int):
            left_shut += opened  # The later cases keep their numbers.
            continue
        origin, rows = opened
        origin = msgspec.structs.replace(origin, number=index, was_holdout=origin.role == "holdout")
        added = row_of(dataset.add_columns or {}, str(place[index]))
        texts = includes or Includes(origin.folder, folder)
        before = len(cases)
        for line, row in rows:
            if mapped:
                row = _with_columns(row, mapped, f"{origin.name}:{line}")
            if added:
                row = Row({**added, **row})
            if not origin.seal:  # A sealed case holds its files' text, and must depend on nothing outside the seal.
                row = texts.filled(row, origin.name, line)
            case_id = id_of(row["id"]) if "id" in row else str(left_shut + len(cases) + 1)
            case = Case(case_id, row, digest({key: as_text(value) for key, value in row.items()}), origin, line)
            if origin.seal:  # A plain digest would confirm a guess at the case.
                case.digest = f"sealed:{origin.seal.mark(case.digest)}"
            if not case_id:
                raise InputError("the id is blank. Give the case an id, or remove the row.", case.where)
            if case_id.casefold() in _SUMS and "" in row.values():
                raise InputError(
                    "this looks like a row of totals, not a case. Remove it, or change its id.", case.where
                )
            if case_id in ids:
                first = next(each for each in cases if each.id == case_id)
                raise InputError(f"the id {case_id!r} is also at {first.where}. Change one.", case.where)
            ids.add(case_id)
            if in_order and PackedList.suits(len(cases) + 1):
                packed.append((case_id, row, case.digest, line))
                case = cast(Case, _PackedCase(packed, len(packed) - 1, origin))
            cases.append(case)
        if len(cases) == before:
            raise InputError("there are no cases here. Add a row for each case, below a header.", origin.name)
    return cases


def refuse_copies(cases: list[Case]) -> None:
    seen: dict[str, Case] = {}
    for case in cases:
        if (first := seen.setdefault(case.digest, case)) is not case:
            raise InputError(
                f"this row is a copy of {first.where}, and would count as fresh evidence. "
                "Remove it, or use `repeats:` to try each case several times.",
                case.where,
            )


def _with_columns(row: Row, mapped: dict[str, str], where: str) -> Row:
    """The row with a column for each name, taken from another column or a dotted path. The others stay."""
    found = Row(row)
    for name, path in mapped.items():
        if (value := value_at(row, path)) is ABSENT:
            raise InputError(f"there is no column {path!r}, which `columns` names. {why_absent(row, path)}", where)
        found[column_key(name)] = value
    return found


def _open(
    dataset: Dataset, folder: Path, place: Place, wanted: set[str], unseal: Unseal | None
) -> tuple[DatasetOrigin, Iterator[tuple[int, Row]]] | int:
    if (dataset.file is None) == (dataset.cases is None):
        raise place.error("give either `file` or `cases`.")
    if dataset.file is not None:
        path = folder / dataset.file
        if unseal and path.suffix == SEALED_SUFFIX:
            if dataset.role not in ("holdout", "representative"):
                raise place["role"].error("a sealed file is a holdout. Remove the role.")
            if isinstance(opened := unseal(path), int):
                return opened
            origin = DatasetOrigin(
                str(path),
                path.parent,
                "holdout",
                provenance=opened.provenance,
                seal=opened.seal,
                holdout=opened.id,
                min_slice=opened.min_slice,
                attachments=opened.attachments,
            )
            return origin, enumerate(opened.rows, 1)
        rows = read_rows(path, wanted, encoding=dataset.encoding, sheet=dataset.sheet, header=dataset.header)
        return DatasetOrigin(str(path), path.parent, dataset.role, provenance=dataset), rows
    return DatasetOrigin(place.name, folder, dataset.role, provenance=dataset), _inline(dataset, place["cases"])


def _inline(dataset: Dataset, place: Place) -> Iterator[tuple[int, Row]]:
    for index, cells in enumerate(dataset.cases or []):
        here = place[index]
        if here.node is not None and here.line:
            yield here.line, yaml_row(here.node, str(here))
            continue
        try:
            plain = json.loads(json.dumps(cells, allow_nan=False, default=str, ensure_ascii=False).encode())
        except (TypeError, ValueError) as error:
            raise here.error(f"the case is not JSON data ({error}). Use text, numbers, lists and dicts.") from None
        yield index + 1, row_of(plain, str(here))
