"""Says whether the agent that is running is the one that was released. If that is not known, it is not."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from tallystick.config import Project
from tallystick.digest import digest
from tallystick.errors import TallystickError
from tallystick.guard.execution.call import Origin
from tallystick.guard.runtime.declared import DeclaredTools
from tallystick.guard.tools.tool import Tool, label
from tallystick.ledger import Ledger
from tallystick.release import permissions
from tallystick.system.files import Version, version_of

WITHHELD = "withheld"
FRESH_SECONDS = 5.0
"""How soon an added file, or a rollback that only a shared ledger knows of, is seen. All else is seen at once."""


def system_digest(system: object) -> str:
    """Of a system prompt, as text or as blocks."""
    blocks = system if isinstance(system, list) else [{"text": system or ""}]
    return digest("".join(str(each.get("text")) for each in blocks).replace("\r\n", "\n").strip())


def tools_digest(tools: DeclaredTools) -> str:
    """Of the Python tools, as a model sees them."""
    own = tools.offered().values()
    return digest({tool.name: [tool.description, tool.signature.schema, tool.effect] for tool in own})


def offer(server: str, name: str) -> str:
    """The key under which a release notes a tool of a server, or of Claude Code."""
    return f"offered/{label(server, name)}"


def note_request(origin: Origin, request: Mapping[str, Any]) -> None:
    """Takes what the agent is from the parameters of its request to the Messages API."""
    sent = {**request, **(request.get("extra_body") or {})}
    origin.model = sent.get("model")
    origin.system = sent.get("system") or ""
    origin.effort = (sent.get("output_config") or {}).get("effort") or ""


def claude_codes_endpoint(env: Mapping[str, str]) -> str:
    """`env` is what Claude Code is given besides this process's environment."""
    return {**os.environ, **env}.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"


def host_of(address: str) -> str:
    """With its port. A gateway's credentials may be in the user, the path or the query."""
    from urllib.parse import urlsplit

    address = address.strip()
    return (
        urlsplit(address if "//" in address else f"//{address}").netloc.rpartition("@")[2].lower().removesuffix(":443")
    )


class _Finding(NamedTuple):
    """What a look at the release found. Verifying is slow, so it serves until it is old or a file changes."""

    project: Project
    until: float
    files: dict[Path, Version | None]
    problem: str
    tested: Mapping[str, str] = {}

    def holds_for(self, project: Project) -> bool:
        # A clock that is set back must not make it last.
        is_fresh = 0 < self.until - time.time() <= FRESH_SECONDS
        return self.project is project and is_fresh and self.files == _versions(list(self.files))


class StandingReleaseCheck:
    """The guard's `ReleaseCheck`, by the release that stands for the suite which the policy names."""

    def __init__(self, ledger: Ledger, tools: DeclaredTools) -> None:
        self._ledger = ledger
        self._tools = tools
        self._began = time.time_ns()
        self._known: _Finding | None = None

    def __call__(self, project: Project, tool: Tool, origin: Origin) -> str:
        """Why not, or blank."""
        known = self._known
        if not (known and known.holds_for(project)):
            known = self._known = self._look(project)
        return known.problem or self._differences(project, known.tested, tool, origin)

    def _look(self, project: Project) -> _Finding:
        from tallystick.release import releases
        from tallystick.release.journal import FILE_NAME, Journal
        from tallystick.release.verifying import verify_release

        wanted = project.config.require_release
        root = project.folder
        ledger = self._ledger
        assert wanted is not None
        until = time.time() + FRESH_SECONDS
        seen = _versions([root / FILE_NAME, root / wanted.key])
        try:
            journal = Journal(root, ledger)
            if (entry := releases.standing(journal, wanted.suite)) is None:
                return _Finding(project, until, seen, releases.what_stands(journal, wanted.suite))
            seen |= _versions([root / entry.file])
            verified = verify_release(root / entry.file, root / wanted.key, project, ledger)
        except TallystickError as error:
            return _Finding(project, until, seen, str(error).rstrip("."))
        if (release := verified.evidence) is None:
            return _Finding(project, until, seen, verified.problems[0])
        tested = release.basis.artifact
        seen |= _versions([root / name for name in (*tested.files, *filter(None, [tested.suite]))])
        if verified.ok and release.ends:
            until = min(until, datetime.fromisoformat(release.ends).timestamp())
        problems = list(verified.problems)
        if verified.release != entry.release or release.suite != wanted.suite:
            problems.append(f"{entry.file} is not the evidence of the release that stands")
        if release.candidate.kind != "agent" or not any(
            (root / name).resolve() == _real(project) for name in tested.files
        ):
            problems.append("what was released is not an agent under this policy")
        problem = problems[0] if problems else self._runs_other_code(project, tested.files)
        return _Finding(project, until, seen, problem, tested.agent)

    def _runs_other_code(self, project: Project, files: Mapping[str, str]) -> str:
        from tallystick.release.loaded import other_code

        # The policy is read again when it changes. Any other file may have been read once, and kept.
        kept = [path for name in files if (path := project.folder / name).resolve() != _real(project)]
        for path, version in _versions(kept).items():
            # By the inode's time, since `cp -p`, rsync and tar keep a file's own.
            if version and version[3] > self._began:
                return f"{path.name} has been replaced since this program started, so restart it"
        tools = [tool.function for tool in self._tools.offered().values()]
        return other_code(files, project.folder, tools)

    def _differences(self, project: Project, tested: Mapping[str, str], tool: Tool, origin: Origin) -> str:
        assert project.config.require_release is not None
        # A call that is resumed was compared when it was first made.
        for name in () if origin.resumes else project.config.require_release.compare:
            if problem := _difference(name, tested, origin):
                return problem
        if origin.effort is not None and (problem := _difference("effort", tested, origin)):
            return problem
        if not (tool.server or tool.hosted):
            is_same = tested.get("tools") == tools_digest(self._tools)
            return "" if is_same else "its tools are not the ones that were tested"
        # What the user's own loop offers its model is known only from its code.
        if "model" in tested and not _was_offered(tested, tool):
            return f"it was not tested with {tool.label} as it is"
        return ""


def _difference(name: str, tested: Mapping[str, str], origin: Origin) -> str:
    """For one of the names under `compare`."""
    if name == "permissions":
        return permissions.how_wider(tested, (origin.host or {}).get("mode"), origin.host_rules)
    if name == "system" and name not in tested and "model" in tested:
        return "its system prompt is a template, which cannot be compared; take `system` out of `compare`"
    if name == "model" and origin.model and "models" in tested:  # The user's own loop, which told the guard.
        return "" if origin.model in tested["models"].splitlines() else "its model is not the one that was tested"
    if name not in tested:
        return ""  # The user's own loop, whose files hold it.
    if (running := getattr(origin, name)) is None:
        return (
            f"its {name} is not known; pass client= and request= to handle_message, or {name}= to guard.context, "
            "or take it out of `compare`"
        )
    if name == "system":
        return "" if system_digest(running) == tested[name] else "its system prompt is not the one that was tested"
    if name == "endpoint":
        now = host_of(running)
        return "" if now == tested[name] else f"its endpoint, {now}, is not the one that was tested, {tested[name]}"
    return "" if running == tested[name] else f"its {name} is not the one that was tested"


def _was_offered(tested: Mapping[str, str], tool: Tool) -> bool:
    schema = tested.get(offer(tool.server, tool.name), None if tool.server else tested.get(offer("", "*")))
    # A hook is not shown a tool's schema.
    return schema not in (None, WITHHELD) and (tool.hosted or schema == digest(tool.signature.schema))


def _real(project: Project) -> Path | None:
    return project.file and project.file.resolve()


def _versions(paths: list[Path]) -> dict[Path, Version | None]:
    return {path: version_of(path) if path.exists() else None for path in paths}
