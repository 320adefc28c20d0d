"""Says whether the agent that is running is the one that was released. If that is not known, it is not."""

from __future__ import annotations

import time
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from tallystick.config import Project
from tallystick.config.project import Version, version_of
from tallystick.digest import digest
from tallystick.errors import TallystickError
from tallystick.guard.call import Origin
from tallystick.guard.registry import Registry
from tallystick.guard.tool import Tool, label

if TYPE_CHECKING:
    from tallystick.evals.artifact import Artifact

WITHHELD = "withheld"
FRESH_SECONDS = 5.0
"""How soon an added file, or a rollback that only a shared ledger knows of, is seen. All else is seen at once."""


def system_digest(system: object) -> str:
    """Of a system prompt, as text or as blocks."""
    blocks = system if isinstance(system, list) else [{"text": system or ""}]
    return digest("".join(str(each.get("text")) for each in blocks).replace("\r\n", "\n").strip())


def tools_digest(registry: Registry) -> str:
    """Of the Python tools, as a model sees them."""
    own = registry.python_tools().values()
    return digest({tool.name: [tool.description, tool.signature.schema, tool.effect] for tool in own})


def offer(server: str, name: str) -> str:
    """The key under which a release notes a tool of a server, or of Claude Code."""
    return f"offered/{label(server, name)}"


def checking_releases(registry: Registry) -> Registry:
    registry.why_unreleased = _Check(registry)
    return registry


class _Check:
    def __init__(self, registry: Registry) -> None:
        self._registry, self._began = registry, time.time_ns()
        self._known: tuple[Project, float, dict[Path, Version | None], str, Artifact | None] | None = None

    def __call__(self, project: Project, tool: Tool, origin: Origin) -> str:
        """Why not, or blank."""
        known = self._known
        if not (known and known[0] is project and time.time() < known[1] and known[2] == _versions(list(known[2]))):
            known = self._known = self._look(project)
        *_, problem, tested = known
        return problem if problem or tested is None else self._differences(project, tested.agent, tool, origin)

    def _look(self, project: Project) -> tuple[Project, float, dict[Path, Version | None], str, Artifact | None]:
        from tallystick.release import releases
        from tallystick.release.entries import Released
        from tallystick.release.journal import FILE_NAME, Journal
        from tallystick.release.verifying import verify_release

        wanted, root, ledger = project.config.require_release, project.folder, self._registry.ledger
        assert wanted is not None
        until, seen = time.time() + FRESH_SECONDS, _versions([root / FILE_NAME, root / wanted.key])
        try:
            journal = Journal(root, ledger)
            if (entry := releases.standing(journal, wanted.suite)) is None:
                return project, until, seen, f"no release of {wanted.suite} stands", None
            gone, every = releases.withdrawn(journal), journal.of(Released)
            if any(each.release in gone and each.candidate == entry.candidate for each in every[every.index(entry) :]):
                return project, until, seen, "it was rolled back", None
            seen |= _versions([root / entry.file])
            verified = verify_release(root / entry.file, root / wanted.key, project, ledger)
        except TallystickError as error:
            return project, until, seen, str(error).rstrip("."), None
        if (release := verified.evidence) is None:
            return project, until, seen, verified.problems[0], None
        tested = release.basis.artifact
        seen |= _versions([root / name for name in (*tested.files, *filter(None, [tested.suite]))])
        ends = filter(None, [release.expires, *(each.expires for each in release.waivers)])
        until = min([until, *(datetime.fromisoformat(each).timestamp() for each in ends if verified.ok)])
        problems = list(verified.problems)
        if verified.release != entry.release or release.suite != wanted.suite:
            problems.append(f"{entry.file} is not the evidence of the release that stands")
        if release.candidate.kind != "agent" or not any(
            (root / name).resolve() == _real(project) for name in tested.files
        ):
            problems.append("what was released is not an agent under this policy")
        if any(path.suffix == ".py" and version and version[2] > self._began for path, version in seen.items()):
            problems.append("its code has been replaced since this program started, so restart it")
        return project, until, seen, next(iter(problems), ""), tested

    def _differences(self, project: Project, tested: dict[str, str], tool: Tool, origin: Origin) -> str:
        assert project.config.require_release is not None
        running = {"model": origin.model, "system": None if origin.system is None else system_digest(origin.system)}
        # A call that is resumed was compared when it was first made.
        for name in () if origin.resumes else project.config.require_release.compare:
            if name in tested and running[name] is None:
                return f"its {name} is not known; pass {name}= to guard.context, or take it out of `compare`"
            if name in tested and running[name] != tested[name]:
                return f"its {'model' if name == 'model' else 'system prompt'} is not the one that was tested"
        if origin.effort is not None and tested.get("effort", origin.effort) != origin.effort:
            return "its effort is not the one that was tested"
        if not (tool.server or tool.hosted):
            return (
                ""
                if tested.get("tools") == tools_digest(self._registry)
                else "its tools are not the ones that were tested"
            )
        # What the user's own loop offers its model is known only from its code.
        return (
            ""
            if "model" not in tested or _was_offered(tested, tool)
            else f"it was not tested with {tool.label} as it is"
        )


def _was_offered(tested: dict[str, str], tool: Tool) -> bool:
    schema = tested.get(offer(tool.server, tool.name), None if tool.server else tested.get(offer("", "*")))
    # A hook is not shown a tool's schema.
    return schema not in (None, WITHHELD) and (tool.hosted or schema == digest(tool.signature.schema))


def _real(project: Project) -> Path | None:
    return project.file and project.file.resolve()


def _versions(paths: list[Path]) -> dict[Path, Version | None]:
    return {path: version_of(path) if path.exists() else None for path in paths}
