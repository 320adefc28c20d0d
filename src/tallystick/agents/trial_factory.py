"""A suite's `trial` and `faults`, ready for use: what each trial's world is made from."""

from __future__ import annotations

import asyncio
import inspect
import os
import re
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from contextlib import asynccontextmanager
from itertools import product
from pathlib import Path
from typing import Any

from tallystick.agents import workspace
from tallystick.agents.environment import ANSWERS, TrialEnvironment
from tallystick.agents.faults import FaultInjector
from tallystick.agents.users import SimulatedUser
from tallystick.documents.settings import Place
from tallystick.errors import InputError, describe, suggest
from tallystick.evals.candidates.calls import CallFailed, Next, World
from tallystick.evals.candidates.code.sources import Function
from tallystick.evals.datasets.cases import Case
from tallystick.evals.datasets.normalise import label
from tallystick.evals.suite.templates import Templates
from tallystick.guard.registry import Registry

_HANDLES_VARIABLES = re.compile(r"[\w)]\.env\b|environ(\.update|\[.*\] *\|?= )")
"""Code that reads the trial's variables, or sets the program's own."""


class TrialFactory:
    def __init__(self, world: World, templates: Templates, real: Registry) -> None:
        if (trial := world.trial) is None:
            raise world.place.error(
                "an agent's tools really run. Add `trial:` with a `setup` or `env` that points them at a test system, "
                "or `trial: {}` if they reach nothing but the trial's workspace."
            )
        self._real = real
        self._faults = world.faults
        self._env = trial.env
        self._folder = templates.folder
        self._place = place = world.place["trial"]
        self._files = None if trial.files is None else (templates.folder / trial.files).resolve()
        if self._files and not self._files.is_dir():
            raise place["files"].error(f"there is no folder {self._files}. Give its path from the suite's folder.")
        copied = workspace.digests(self._files, follow_links=True) if self._files else None
        if self._files and copied:
            _refuse_worktrees(self._files, copied, place["files"])
        self._functions = {
            key: _function(templates, target, place[key], "trial")
            for key in ("setup", "state", "teardown")
            if (target := getattr(trial, key)) is not None
        }
        self._changes = {
            name: _function(templates, fault.change, world.place["faults"][index]["change"], "trial", "action")
            for index, (name, fault) in enumerate(world.faults.items())
            if fault.change is not None
        }
        script = trial.approvals if isinstance(trial.approvals, dict) else {"*": trial.approvals or "none"}
        self._approvals = {tools: templates.make(each, place["approvals"]) for tools, each in script.items()}
        self.user = SimulatedUser(trial.user, templates, place["user"], world.players)
        functions = [*self._functions.values(), *self._changes.values()]
        self.is_all_in_files = all(each.is_all_in_files for each in functions)
        self.identity = {
            "functions": [[each.name, each.files] for each in functions],
            "files": copied,
            "env": trial.env,
            "approvals": list(script.items()),
            "user": self.user.identity,
        }

    def require_env_to_reach(self, files: Collection[str]) -> None:
        """`files` are the agent's code that runs in this process, whose environment no trial changes.

        Code that reads one of the trial's variables from there would use the real system. Only its text can show
        that before a tool has run, so code that seems to know of trials is trusted.
        """
        if not self._env:
            return
        set_up = [name for function in self._functions.values() for name in function.files]
        paths = {name: self._folder / name for name in {*files, *set_up} if name.endswith(".py")}
        code = {name: path.read_text("utf-8", "replace") for name, path in sorted(paths.items()) if path.is_file()}
        if any(_HANDLES_VARIABLES.search(text) for text in code.values()):
            return
        unaware = {name: text for name, text in code.items() if name in files and "current_trial" not in text}
        differing = [variable for variable, value in self._env.items() if os.environ.get(variable) != value]
        for variable, (name, text) in product(differing, unaware.items()):
            if re.search(rf"""(environ(\.get)?|getenv)[(\[]\s*["']{re.escape(variable)}["']""", text):
                raise self._place["env"].error(
                    f"{name} reads {variable} from this program's environment, which a trial does not change, so "
                    "its tools would use the real system. In a trial, let it read `current_trial().env`. "
                    "Or set the variable to the same value for the whole run."
                )

    def approvals(self, case: Case) -> dict[str, str]:
        """Raises `InputError`."""
        found = {tools: label(template.text(case)) or "none" for tools, template in self._approvals.items()}
        for answer in set(found.values()) - set(ANSWERS):
            raise InputError(f"{answer!r:.40} is not an answer for `approvals`. {suggest(answer, ANSWERS)}", case.where)
        return found

    def bare_environment(self) -> TrialEnvironment:
        """With no case and no set-up."""
        return TrialEnvironment(self._real, {}, {}, FaultInjector(), self._files, self._env)

    @asynccontextmanager
    async def prepared(self, case: Case) -> AsyncIterator[TrialEnvironment]:
        """Tear-down runs however the trial ends, also after a set-up that failed halfway."""
        fault = case.origin.fault
        injector = FaultInjector(fault, self._faults.get(fault))
        environment = await asyncio.to_thread(
            TrialEnvironment, self._real, case.row, self.approvals(case), injector, self._files, self._env
        )
        environment.change = self._changes[fault].call if fault in self._changes else None
        try:
            with environment.entered():
                try:
                    await self.run("setup", environment)
                    yield environment
                finally:
                    await self.run("teardown", environment)
        finally:
            await asyncio.shield(asyncio.to_thread(environment.close))

    async def run(self, key: str, environment: TrialEnvironment) -> Any:
        if (function := self._functions.get(key)) is None:
            return None
        try:
            result = await asyncio.to_thread(function.call, environment.trial)
            return await result if inspect.isawaitable(result) else result
        except (Exception, SystemExit) as error:
            raise CallFailed(
                "harness", f"the trial's {key}, {function.name}, raised {describe(error)}", Next.GIVE_UP
            ) from error


def _refuse_worktrees(folder: Path, names: Iterable[str], place: Place) -> None:
    """A `.git` file says where the repository is. A submodule's path is relative, so its copy leads to none outside."""
    for path in (folder / name for name in names if Path(name).name == ".git"):
        if Path(path.read_text("utf-8", "replace").removeprefix("gitdir:").strip()).is_absolute():
            raise place.error(
                f"{path.parent} is a git worktree, so each trial's commits would go to the real repository. "
                "Give a clone, or a folder with no `.git`."
            )


def _function(templates: Templates, target: str | Callable[..., Any], place: Place, *takes: str) -> Function:
    function = templates.code.function(target, place)
    try:
        inspect.signature(function.call).bind(*takes)
    except TypeError as error:
        raise place.error(f"{function.name} cannot be called ({error}). Let it take ({', '.join(takes)}).") from None
    return function
