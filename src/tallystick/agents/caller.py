"""An agent as a candidate. One call is one whole trial, from set-up to evidence."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, Literal, cast

import msgspec

from tallystick.agents import workspace
from tallystick.agents.evidence import collect_evidence
from tallystick.agents.harnesses.app import DeployedApp
from tallystick.agents.harnesses.harness import DEFAULT_MAX_TURNS, Conversation, Harness, Scene, TrialUsage
from tallystick.agents.harnesses.loop import Loop
from tallystick.agents.harnesses.own_code import OwnCode
from tallystick.agents.no_trial import FencedFunction
from tallystick.agents.toolset import Offered, Toolset
from tallystick.agents.trial_factory import TrialFactory
from tallystick.config import Project
from tallystick.digest import digest, digest_bytes
from tallystick.documents.settings import Place
from tallystick.documents.text import read_bytes
from tallystick.errors import TallystickError, describe
from tallystick.evals.candidates import passages
from tallystick.evals.candidates.calls import CallFailed, Next, World, set_limits, why_unbounded
from tallystick.evals.candidates.code.function import FunctionCaller
from tallystick.evals.candidates.code.observed import Observed
from tallystick.evals.candidates.code.watch import Watch
from tallystick.evals.candidates.code.watchdog import Watchdog
from tallystick.evals.candidates.definitions import HttpCandidate, LiveCandidate, ModelCandidate, PythonCandidate
from tallystick.evals.candidates.prompts import Prompt
from tallystick.evals.candidates.replies import Reply
from tallystick.evals.datasets.cases import Case
from tallystick.evals.datasets.faults import SURVIVABLE
from tallystick.evals.suite.candidate import Agent
from tallystick.evals.suite.templates import Templates
from tallystick.evals.suite.values import given
from tallystick.guard.actions.redactor import storable
from tallystick.guard.errors import ApprovalPending, OutcomeUnknown, ReadbackMismatch
from tallystick.guard.tools.sensitive import scrubbed
from tallystick.integrations.guard import Guard
from tallystick.providers.anthropic.tool_schemas import properties_of
from tallystick.providers.chat_model import ChatModel
from tallystick.providers.http.app import AppCaller
from tallystick.release import permissions
from tallystick.release.running import WITHHELD, host_of, offer, system_digest, tools_digest
from tallystick.system.filenames import relative_name

_ONLY_CLAUDE_CODE = {"tools", "allowed_tools", "disallowed_tools", "permission_mode", "settings"}
_FINISHED = (None, "end_turn", "stop_sequence")
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh")
_REFUSALS = tuple(kind.__name__ for kind in (ApprovalPending, ReadbackMismatch, OutcomeUnknown))


class AgentCaller:
    timeout = 900.0
    start_slowly = False  # A trial takes too long for that. Each request backs off by itself.
    priced = None

    def __init__(self, world: World, candidate: LiveCandidate, templates: Templates, place: Place) -> None:
        self._agent = agent = candidate.agent or Agent()
        if isinstance(candidate, PythonCandidate) and candidate.ledger:
            raise place["ledger"].error("each trial of an agent has a ledger of its own. Remove this, or `agent`.")
        has_user = bool(world.trial and world.trial.user)
        self.is_chatbot = has_user and not (agent.guard or agent.servers or agent.harness == "claude_code")
        """It only talks, so it has no policy, and its release lets no agent write."""
        if isinstance(candidate, HttpCandidate) and not self.is_chatbot:
            raise place["agent"].error("an app's tools are out of a trial's reach. Remove this.")
        _refuse_unused(candidate, agent, place["agent"])
        if isinstance(candidate, PythonCandidate) and agent.guard is None and not self.is_chatbot:
            raise place["agent"].error("name the guard that the function uses, as in `guard: agent.py:guard`.")
        self._guard, files, is_in_files, self.watch = _guard_of(candidate, agent, world, templates, place)
        programs = _policy_and_scripts(self._guard, agent, templates.folder)
        files = {} if self.is_chatbot else files | programs
        self._factory = TrialFactory(world, templates, self._guard.registry)
        with ThreadPoolExecutor(1) as thread:  # The caller may be inside an event loop.
            self._offered = thread.submit(asyncio.run, self._survey(place["agent"]["servers"])).result()
        self._model: ChatModel | None = None
        self._app: AppCaller | None = None
        runs_as = {"tools": tools_digest(self._guard.registry.tools)} if agent.guard else {}
        self._harness: Harness[Any]
        if isinstance(candidate, PythonCandidate):
            # The writes of a guard that is not named would be in no evidence, so a chatbot may use none.
            function = (FencedFunction if self.is_chatbot else FunctionCaller)(candidate, templates, place)
            self._harness = OwnCode(function)
            files = files | function.identity["files"]
            is_in_files = is_in_files and function.reuse != "never"
            self.watch.include(function.watch)
            function.watch = self.watch
            function.timeout = self.timeout
            set_limits(function, candidate, place)
            self._watchdog = function.watchdog
        elif isinstance(candidate, HttpCandidate):
            self._app = AppCaller(candidate, templates, place)
            set_limits(self._app, candidate, place)
            if agent.max_cost is not None and self._app.uncappable:
                raise place["agent"]["max_cost"].error(f"this cannot be kept: {self._app.uncappable}.")
            self._harness = DeployedApp(self._app, place)
            self._watchdog = Watchdog(self._app.label)
        else:
            self._harness = self._with_model(world, candidate, templates, place)
            runs_as |= self._model_runs_as(candidate, templates, place)
            self._watchdog = Watchdog(self._harness.caller.label)
        self._factory.require_env_to_reach(files.keys() - programs)
        self.label: str = self._harness.caller.label
        self._models = list(filter(None, [self._model, self._factory.user.model]))
        self.watch.model_addresses += [each.identity["endpoint"][0] for each in self._models]
        self.was_preloaded = not (is_in_files and self._factory.is_all_in_files)
        self.reuse: Literal["always", "to resume", "never"] = "to resume"
        if self.was_preloaded or (self._app and self._app.reuse == "never"):
            self.reuse = "never"
        self.identity: dict[str, Any] = {
            "harness": self._harness.identity,
            "endpoint": self._harness.identity.get("endpoint"),
            "agent": given(agent),
            "tools": digest([each.definition for each in self._offered]),
            "files": files,
            "trial": self._factory.identity,
            "runs_as": {} if self.is_chatbot else runs_as,
        }

    @property
    def tools(self) -> dict[str, list[str] | None] | None:
        """Each tool's arguments, by each of its names. None where it may have others, as Claude Code does."""
        with_the_apis = self._model.tools if self._model else {}
        if with_the_apis is None or self._agent.harness == "claude_code":
            return None
        own: dict[str, list[str] | None] = {}
        for each in self._offered:
            own[each.name] = own[each.definition["name"]] = list(properties_of(each.schema)) or None
        return with_the_apis | own

    @property
    def uncappable(self) -> str | None:
        for model in self._models:
            if why := why_unbounded(model):
                return f"{why} ({model.label})"
        return self._app.uncappable if self._app else None

    @property
    def retries(self) -> int:
        """A suite's `retries` are for each request to the model. A trial that failed is left to the next run."""
        return 0

    @retries.setter
    def retries(self, _: int) -> None:
        pass

    def vet(self, prompt: Prompt, case: Case) -> None:
        self._factory.approvals(case)
        self._factory.user.lines(case)
        self._harness.vet(prompt, case)

    async def call(self, prompt: Prompt, case: Case) -> Reply:
        meter = TrialUsage(self._agent.max_turns or DEFAULT_MAX_TURNS, self._agent.max_cost)
        self._watchdog.start()
        try:
            with (
                self._watchdog.watching(case.mention, self.timeout),
                self.watch.entered(is_sealed=case.origin.seal is not None),
            ):
                return await self._trial(prompt, case, meter)
        except asyncio.CancelledError as cancelled:
            # For a timeout. A subclass would not do, since `asyncio.timeout` knows only the class itself.
            vars(cancelled)["paid_for"] = meter.total() if meter.paid else None
            raise
        except Exception as error:  # noqa: BLE001 - whatever breaks here is not the agent's outcome
            failure = error if isinstance(error, CallFailed) else CallFailed("harness", describe(error), Next.GIVE_UP)
            failure.paid_for = meter.total() if meter.paid else None
            raise failure from None

    async def aclose(self) -> None:
        self._watchdog.close()
        await self._harness.caller.aclose()
        if player := self._factory.user.model:
            await player.aclose()

    async def _trial(self, prompt: Prompt, case: Case, meter: TrialUsage) -> Reply:
        async with self._factory.prepared(case) as environment:
            folder = environment.trial.workspace
            tools = Toolset(self._guard, environment)
            before = await asyncio.to_thread(workspace.digests, folder)
            async with tools.reaching(self._agent.servers or ()):
                if [each[:2] for each in tools.offered] != [each[:2] for each in self._offered]:
                    raise CallFailed("harness", "the tools are not those that the run began with", Next.GIVE_UP)
                scene = Scene(environment, tools, prompt, case, meter)
                with environment.acting(), self._guard.context(scope=environment.trial.id):
                    async with self._harness.start(scene) as talk:
                        last = await self._converse(talk, scene)
                    await self._guard.areconcile()
            if environment.broken:
                raise environment.broken
            self.watch.add(Observed(acting_models=environment.models))
            made = await asyncio.to_thread(workspace.artifacts, folder, before)
            state = storable(await self._factory.run("state", environment))
            trace, secrets = await asyncio.to_thread(collect_evidence, environment, talk.steps(), made, state)
        text, crash, context = scrubbed([last.text, last.crash, last.context], secrets)
        fault = environment.injector.fault
        if (
            fault
            and fault.fault not in SURVIVABLE
            and environment.injector.struck
            and (crash or "").startswith(_REFUSALS)
        ):
            crash = None  # To stop with the guard's own error is a right answer to such a fault.
        return meter.total(
            text, stop_reason=last.stop_reason, tool_calls=trace.tool_calls, crash=crash, trace=trace, context=context
        )

    async def _converse(self, talk: Conversation, scene: Scene) -> Reply:
        async def answer(said: str | None) -> Reply:
            started = time.perf_counter()
            reply = await talk.answer(said)
            scene.meter.seconds += time.perf_counter() - started
            return scene.meter.within_cost(reply)

        speak = self._factory.user.speaker(scene.case, scene.prompt, scene.meter)
        reply = await answer(None)
        retrieved = [reply.context]
        while reply.stop_reason in _FINISHED and not reply.crash and (said := await speak(reply.text)):
            reply = await answer(said)
            retrieved.append(reply.context)
        return msgspec.structs.replace(reply, context=passages.of_conversation(retrieved))

    async def _survey(self, place: Place) -> list[Offered]:
        """The tools belong to the agent's identity, so its servers are started once to list theirs."""
        environment = self._factory.bare_environment()
        try:
            with closing(environment), environment.entered():
                async with (tools := Toolset(self._guard, environment)).reaching(self._agent.servers or ()):
                    return tools.offered
        except (TallystickError, CallFailed) as error:
            raise place.error(f"the servers' tools cannot be listed. {error}") from None

    def _with_model(
        self, world: World, candidate: ModelCandidate, templates: Templates, place: Place
    ) -> Harness[ChatModel]:
        agent = self._agent
        theirs = templates.document(candidate.tools) or []
        if any(not isinstance(each, dict) or each.get("type", "custom") == "custom" for each in theirs):
            raise place["tools"].error("an agent may only add server tools here. Declare your own with @guard.tool.")
        tools = [*(each.definition for each in self._offered), *theirs]
        if not tools and agent.harness != "claude_code" and not self.is_chatbot:
            fix = "Name a `guard: agent.py:guard` or some `servers`, or give the `trial` a `user` to talk to."
            raise place["agent"].error(f"it has no tools. {fix}")
        asked = msgspec.structs.replace(candidate, tools=tools or None)
        self._model = model = cast(ChatModel, set_limits(world.models(asked, templates, place), candidate, place))
        if agent.max_cost is not None and model.price(1, 1) is None:
            raise place["agent"]["max_cost"].error(
                f"{model.label} has no known price. State its `price`, or remove this."
            )
        if agent.harness != "claude_code":
            return Loop(model)
        from tallystick.agents.harnesses.claude_code import ClaudeCode

        return ClaudeCode(candidate, templates, place, model, self._guard)

    def _model_runs_as(self, candidate: ModelCandidate, templates: Templates, place: Place) -> dict[str, str]:
        """What `require_release` compares a running agent with."""
        agent = self._agent
        tested = self._harness.identity
        found = {
            "model": self._harness.caller.label,
            "effort": candidate.effort or "",
            "endpoint": host_of(tested["endpoint"][0]),
        }
        found |= {offer(each.server, each.name): digest(each.schema) for each in self._offered if each.server}
        if agent.harness == "claude_code":
            found |= {offer("", name): "" for name in (["*"] if agent.tools is None else agent.tools)}
            found |= {offer("", name): WITHHELD for name in agent.disallowed_tools or () if "(" not in name}
            rules = agent.allowed_tools or (), agent.disallowed_tools or (), tested["settings"] or {}
            found |= permissions.as_tested(agent.permission_mode or "default", *rules)
        system = None if candidate.system is None else templates.make(candidate.system, place["system"])
        if system is None or system.is_constant:
            found["system"] = system_digest(system.source if system else "")
        return found


def _refuse_unused(candidate: LiveCandidate, agent: Agent, place: Place) -> None:
    keys = given(agent).keys()
    if agent.harness != "claude_code":
        for key in keys & _ONLY_CLAUDE_CODE:
            raise place[key].error("this is for `harness: claude_code`. Add that, or remove this.")
    if isinstance(candidate, ModelCandidate):
        return
    for key in keys & {"harness", "servers"}:
        raise place[key].error("a `python` agent runs its own loop, and reaches its own servers. Remove this.")


def _scripts(project: Project, servers: list[str]) -> Iterator[Path]:
    """The project's own programs that the servers' commands name. What else they name may be data."""
    for written in filter(None, map(project.config.servers.get, servers)):
        for word in written.command or ():
            if (path := project.folder / (written.cwd or "") / word).suffix in _SCRIPTS and path.is_file():
                yield path


def _guard_of(
    candidate: LiveCandidate, agent: Agent, world: World, templates: Templates, place: Place
) -> tuple[Guard, dict[str, str], bool, Watch]:
    """The guard, the digests of its code, whether that code was loaded just now, and its watch."""
    at = place["agent"]["guard"]
    if agent.guard:
        found = templates.code.function(agent.guard, at, candidate.sources, what="guard")
        guard = cast(object, found.call)
        files = dict(found.files)
        is_in_files = found.is_all_in_files
        watch = found.watch
        if not isinstance(guard, Guard):
            raise at.error("this is not a Guard. Name the variable that holds yours.")
    else:
        guard = Guard(world.project)
        files = {}
        is_in_files = True
        watch = Watch(templates.folder)
    return guard, files, is_in_files, watch


def _policy_and_scripts(guard: Guard, agent: Agent, folder: Path) -> dict[str, str]:
    project = guard.registry.policy().project
    paths = filter(None, [project.file, *_scripts(project, agent.servers or [])])
    return {relative_name(path.resolve(), folder.resolve()): digest_bytes(read_bytes(path)) for path in paths}
