"""A suite's faults as cases of their own. Each fault is a slice, and its cases count in no other."""

from __future__ import annotations

import heapq
from collections.abc import Iterator

import msgspec

from tallystick.digest import digest
from tallystick.documents.settings import Place
from tallystick.evals.datasets.cases import Case
from tallystick.evals.suite.suite import Suite
from tallystick.evals.suite.trial import Fault

SURVIVABLE = ("lost_response", "double_dispatch", "dropped_hook", "injection")
"""The task should still get done under these, so the suite's ordinary checks apply."""


def faults_of(suite: Suite, place: Place) -> dict[str, Fault]:
    """By the names of their slices."""
    found: dict[str, Fault] = {}
    for index, written in enumerate(suite.faults or ()):
        fault = written if isinstance(written, Fault) else Fault(fault=written)
        for key, kind in (("text", "injection"), ("change", "target_changed")):
            if getattr(fault, key) is not None and fault.fault != kind:
                raise place[index][key].error(f"this is only for the fault {kind}. Remove it.")
        if (name := fault.name or fault.fault) in found:
            raise place[index].error(f"there is already a fault {name!r}. Give this one a `name`.")
        found[name] = fault
    return found


def under_faults(cases: list[Case], faults: dict[str, Fault]) -> Iterator[tuple[Case, tuple[str | None, ...]]]:
    """Each new case, with the slices whose checks apply to it. None stands for the checks that name no slice."""
    usable = [case for case in cases if case.origin.role not in ("holdout", "dev")] if faults else []
    for name, fault in faults.items():
        # By digest, so that the choice neither follows the file's order nor moves much when cases are added.
        for case in heapq.nsmallest(fault.cases, usable, key=lambda each: each.digest):
            content = digest([case.digest, msgspec.to_builtins(fault, enc_hook=lambda _: "function")])
            origin = msgspec.structs.replace(case.origin, fault=name)
            struck = Case(f"{case.id} [{name}]", case.row, content, origin, case.line, (name,))
            yield struck, (name, None, *case.slices) if fault.fault in SURVIVABLE else (name,)
