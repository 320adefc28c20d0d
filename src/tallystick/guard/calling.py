"""The half of the guard that declares tools and calls them. `guard.py` adds the verbs for recorded actions."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from tallystick.config import Project, find_project, load_project
from tallystick.documents.settings import Duration, Place, seconds
from tallystick.errors import InputError, suggest
from tallystick.guard.actions.action import now_running
from tallystick.guard.actions.lifecycle import WAITING
from tallystick.guard.context import agent_named, named, origin_of, using
from tallystick.guard.errors import NotPermitted
from tallystick.guard.execution.answers import Outcome
from tallystick.guard.execution.call import Origin
from tallystick.guard.execution.execution import call_flow
from tallystick.guard.fence import active_fence
from tallystick.guard.passage import Passage, passage_for
from tallystick.guard.registry import Approver, Registry, ReleaseCheck, TrialSandbox, no_release_check
from tallystick.guard.runtime.declared import DeclaredTools, sensitive_paths
from tallystick.guard.steps import Flow, adrive, drive
from tallystick.guard.tools.arguments import CheckedJsonSignature, Signature
from tallystick.guard.tools.parameters import Parameters
from tallystick.guard.tools.tool import Callback, FromArguments, Tool, default_readback_for
from tallystick.ledger import Ledger

F = TypeVar("F", bound=Callable[..., Any])


class CallingGuard:
    """Guards tools under the policy in `config`, by default the nearest tallystick.yaml.

    One guard serves any number of threads and tasks, and any number of processes may share its ledger. `principal` and
    `tenant` are defaults for `context`. With a tenant set, no other tenant's actions can be seen or decided on.
    """

    def __init__(
        self,
        config: str | PathLike[str] | Project | None = None,
        *,
        principal: str | None = None,
        tenant: str | None = None,
        ledger: str | PathLike[str] | None = None,
        clock: Callable[[], float] | None = None,
    ) -> None:
        if isinstance(config, Project):
            project = config
        else:
            project = find_project(Path()) if config is None else load_project(Path(config))
        store = Ledger(project.ledger_at(ledger), patience=10, project=project)
        self._registry = Registry.open(project, store, clock, release_check=self._release_check)
        self._has_fixed_ledger = bool(config or ledger or project.file)
        self._defaults = named(principal=principal, tenant=tenant)

    @property
    def registry(self) -> Registry:
        """Inside a trial, the trial's own."""
        fence = active_fence.get()
        if fence is not None and isinstance(fence, TrialSandbox):
            return fence.registry_for(self._registry)
        return self._registry

    def tool(
        self,
        function: Any = None,
        /,
        *,
        effect: Literal["read", "write"] = "write",
        name: str | None = None,
        formerly: str | Sequence[str] = (),
        distinct_from: str | Sequence[str] = (),
        description: str | None = None,
        schema: dict[str, Any] | None = None,
        key: FromArguments | None = None,
        resource: FromArguments | None = None,
        sensitive: Sequence[str] = (),
        untrusted: bool = False,
        repeatable: bool = False,
        run_when_approved: bool = False,
        provide: Mapping[str, Any] | None = None,
        preview: Callback | None = None,
        backup: Callback | None = None,
        readback: Callback | None = None,
        accept: Callback | None = None,
        compensate: Callback | None = None,
        undo_readback: Callback | None = None,
        timeout: Duration | None = None,
        settles_within: Duration | None = None,
        readback_for: Duration | None = None,
    ) -> Callable[[F], F]:
        """Guards a function, sync or async. Calling it then gives its result, or raises a `GuardError`.

        The input schema comes from the function's type hints. Each callback is given the `Action`, and may be sync or
        async. A duration is a number of seconds, a `timedelta`, or text such as "30s".

        Args:
            function: The function, when this is used without parentheses. It may be a method.
            effect: "write", or "read" for a tool that changes nothing. A read always runs, and is never replayed.
            name: What policy and models call the tool. By default the function's name.
            formerly: The tool's earlier names, so that what ran under them is not run again after a rename.
            distinct_from: Other programs' tools on this ledger, of which this one is not a renamed copy.
            description: What a model is told about it. By default the function's docstring.
            schema: A JSON Schema for the arguments, in place of type hints. The function then takes them as one dict.
            key: What identifies one request, such as a ticket, and not its target, such as an order. Give an argument's
                name, several, or a function of the arguments. A second call with that key gets the stored result, or a
                `Conflict` if its arguments differ.
            resource: The target, for policy and limits. It is given like `key`.
            sensitive: Arguments, or dotted paths inside them, to mask wherever they are shown. "result" masks the
                result.
            untrusted: The result is outside content, such as a web page, which the policy may distrust.
            repeatable: Doing it twice does no harm, so an identical call is not held as a `Duplicate`.
            provide: Makes each `Injected` argument when no caller gives it, as in a resume, a reconcile or an undo. An
                entry is the value itself, or a function of nothing or of the `Action`. A generator or a context manager
                that the function returns is entered, and left once the tool or callback has ended.
            run_when_approved: The call outlives its chat. Once it is approved, `resume_approved`, `keep_resuming` or
                the server runs it, with no caller.
            preview: Returns a `Preview` for the person who approves. If it fails, the call is refused.
            backup: Runs just before the write, and returns what `compensate` will need as `action.backup`. If it fails,
                the call is refused.
            readback: Looks at the outside system independently, and returns a `Readback`.
            accept: Returns True to accept the outcome. It is asked after a matching readback or, with no readback,
                after the result.
            compensate: Reverses the write, for `undo`.
            undo_readback: Returns a matching `Readback` once the undo has worked. By default it has worked when
                `readback` finds nothing, or finds what was backed up.
            timeout: The limit for the tool and for each callback. A sync function then runs on another thread, and
                cannot be stopped.
            settles_within: How long after it is sent a request can still take effect. Without it, an absent effect
                never proves that nothing happened.
            readback_for: How long the readback is retried until it matches. By default `settles_within`, up to 5 s;
                with none, 1 s.

        Raises:
            InputError: An option does not fit the function, the name is taken, or the tool is a write and the guard has
                neither a tallystick.yaml nor a `ledger`.

        Example:
            def look(action: Action) -> Readback:
                found = shop.find_refund(action.idempotency_key)
                return Readback.match(found) if found else Readback.absent()

            @guard.tool(key="ticket_id", resource="order_id", readback=look, settles_within="30s")
            def refund(ticket_id: str, order_id: str, cents: int) -> dict:
                return shop.refund(order_id, cents, current_action().idempotency_key)
        """
        settles = _seconds(settles_within, "settles_within")
        if (retrying := _seconds(readback_for, "readback_for")) is None:
            retrying = default_readback_for(settles)

        def declare(function: F) -> F:
            inner = getattr(function, "func", function)  # Of a functools.partial.
            called = name or getattr(inner, "__name__", type(inner).__name__)
            parameters = Parameters(function, called, takes_dict=schema is not None)
            signature: Signature | CheckedJsonSignature
            if schema is None:
                signature = Signature(function, called)
            else:
                signature = CheckedJsonSignature(schema, called, parameters.hints_in_dict())
            tool = Tool(
                name=called,
                function=function,
                signature=signature,
                description=(inspect.getdoc(inner) or "") if description is None else description,
                effect=effect,
                repeatable=repeatable,
                run_when_approved=run_when_approved,
                untrusted=untrusted,
                key=key,
                resource=resource,
                sensitive=_several(sensitive),
                formerly=_several(formerly),
                distinct_from=_several(distinct_from),
                preview=preview,
                backup=backup,
                readback=readback,
                accept=accept,
                compensate=compensate,
                undo_readback=undo_readback,
                timeout=_seconds(timeout, "timeout"),
                settles_within=settles,
                readback_for=retrying,
            )
            return self._declare(tool.checked(), parameters, provide or {})  # type: ignore[return-value]

        return declare if function is None else declare(function)

    def approver(self, name: str, *, timeout: Duration = 10) -> Callable[[F], F]:
        """Registers an automatic approver: a function of the `Action`, which is tried before a person is asked.

        It returns True to approve, and False or a reason to reject. Anything else, an exception or a timeout leaves the
        action waiting for a person.

        Args:
            name: What rules call it under `auto:`.
            timeout: How long it may take.

        Example:
            @guard.approver("small")
            def small(action: Action) -> bool | None:
                return True if action.args["cents"] < 1000 else None
        """

        def register(function: F) -> F:
            self.registry.approvers[name] = Approver(function, _seconds(timeout, "timeout") or 0)
            return function

        return register

    def context(
        self,
        *,
        principal: str | None = None,
        tenant: str | None = None,
        scope: str | None = None,
        operation_id: str | None = None,
        model: str | None = None,
        system: str | None = None,
        effort: str | None = None,
        endpoint: object = None,
    ) -> AbstractContextManager[None]:
        """Says for whom and where the calls inside a `with` block are made. Tasks inherit it, and threads do not.

        Args:
            principal: For whom the agent acts.
            tenant: Nothing is matched, replayed or shown across tenants.
            scope: A conversation or job. Duplicates, trust and undo go by it, so give each conversation its own.
            operation_id: Identifies one request to a tool, as the tool's `key` does.
            model, system: The agent's model and system prompt, for a policy that requires a release.
            effort, endpoint: Likewise its effort ("default" for none), and its client's `base_url`.

        Example:
            with guard.context(principal="support-bot", scope="chat-81"):
                guard.call("refund", {"ticket_id": "T7", "order_id": "A1", "cents": 500})
        """
        names = named(principal=principal, tenant=tenant, scope=scope, operation_id=operation_id)
        return using(names | agent_named(model, system, effort, endpoint))

    def call(
        self,
        tool: str,
        args: dict[str, Any],
        *,
        call_id: str | None = None,
        surface: str = "python",
        inject: Mapping[str, Any] | None = None,
        through: Callable[[], Any] | None = None,
    ) -> Outcome:
        """Calls a tool by its name, and returns an `Outcome`, which has the action as well as the result.

        Args:
            tool: The tool's name.
            args: Its arguments, by name.
            call_id: The id that the model or its framework gave this call. A write that is delivered again under the
                same id gets its stored outcome, and one with other arguments raises `Conflict`.
            surface: The adapter's name, which is stored with the action. An organisation may list those that it allows.
            inject: The tool's `Injected` arguments, by name. They cannot be given in `args`, which a model may write.
            through: For an adapter: a function of nothing, sync or async, which has the framework run the tool once
                the guard admits the call. If that calls the guarded function, the two are one action.

        Raises:
            GuardError: The call gave no result. The subclass says why, and whether anything ran.
            InputError: There is no such tool, `call_id` or `surface` is blank, or the policy file is broken.

        Example:
            outcome = guard.call("refund", {"ticket_id": "T7", "order_id": "A1", "cents": 500})
            print(outcome.result, outcome.action.state)
        """
        return drive(self._call_by_name(tool, args, call_id, surface, inject, through))

    async def acall(
        self,
        tool: str,
        args: dict[str, Any],
        *,
        call_id: str | None = None,
        surface: str = "python",
        inject: Mapping[str, Any] | None = None,
        through: Callable[[], Any] | None = None,
    ) -> Outcome:
        """`call` for async code, with the same `tool`, `args`, `call_id`, `surface`, `inject`, `through` and errors.

        Example:
            outcome = await guard.acall("get_order", {"order_id": "A1"})
        """
        return await adrive(self._call_by_name(tool, args, call_id, surface, inject, through))

    def has_tool(self, name: str) -> bool:
        """Whether a tool of this `name` is declared.

        Example:
            print(guard.has_tool("refund"))
        """
        tool = self.registry.tools.get(name)
        return tool is not None and not (tool.is_undo or tool.hosted or tool.server)

    def served_tools(self) -> dict[str, Tool]:
        """The tools that a server may offer to agents, by name. The agents' tokens name their tenants.

        Raises:
            InputError: This guard is bound to one tenant.

        Example:
            print(sorted(guard.served_tools()))
        """
        if "tenant" in self._defaults:
            raise InputError("This guard is bound to one tenant, and a server takes each from a token. Remove tenant=.")
        return self.registry.tools.offered()

    def close(self) -> None:
        """Closes the ledger. Leaving a `with` block does the same.

        Example:
            guard.close()
        """
        self._registry.ledger.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _release_check(self, ledger: Ledger, tools: DeclaredTools) -> ReleaseCheck:
        return no_release_check(ledger, tools)

    def _declare(self, tool: Tool, parameters: Parameters, provide: Mapping[str, Any]) -> Callable[..., Any]:
        registry = self.registry
        function = tool.function
        tool = tool.injecting(parameters, provide)
        if tool.name in registry.tools:
            raise InputError(f"This guard already has a tool named {tool.name}. Give one of them another name=.")
        for other in registry.tools.offered().values():
            if shared := {tool.name, *tool.formerly} & {other.name, *other.formerly}:
                raise InputError(
                    f"{tool.name} and {other.name} both go by {min(shared)}. A renamed tool takes the place of the "
                    "old one: remove that, or the name from formerly=."
                )
        if tool.effect == "write" and not self._has_fixed_ledger:
            raise InputError(
                f"{tool.name} is a write, and there is no tallystick.yaml at or above {Path.cwd()}. The ledger would "
                "follow the working folder, and a write could be repeated from another. "
                "Run `tallystick init` there, or name the file: Guard(path)."
            )
        sensitive_paths(tool, registry.policy())
        registry.declare(tool)

        def guarded(*args: Any, **kwargs: Any) -> Any:
            given, injected = parameters.split(args, kwargs)
            if passage := passage_for(tool):
                return passage.enter(given, injected)
            return drive(self._call(tool, given, inject=injected)).result

        async def guarded_async(*args: Any, **kwargs: Any) -> Any:
            given, injected = parameters.split(args, kwargs)
            if passage := passage_for(tool):
                return await passage.aenter(given, injected)
            return (await adrive(self._call(tool, given, inject=injected))).result

        return parameters.dressed(guarded_async if inspect.iscoroutinefunction(function) else guarded)

    def _tool(self, name: str) -> Tool:
        tools = self.registry.tools
        if not self.has_tool(name):
            raise InputError(f"There is no tool {name!r}. {suggest(name, tools.offered())}")
        return tools[name]

    def _origin(self, **given: object) -> Origin:
        return origin_of(self._defaults, named(**given))

    def _call_by_name(
        self,
        name: str,
        args: dict[str, Any],
        call_id: str | None,
        surface: str,
        inject: Mapping[str, Any] | None,
        through: Callable[[], Any] | None,
    ) -> Flow[Outcome]:
        tool = self._tool(name)
        given = named(call_id=call_id, surface=surface)
        origin = self._origin()
        origin.delivery = given.get("call_id")
        origin.surface = given.get("surface", origin.surface)
        return self._call(tool, args, origin, inject, through)

    def _call(
        self,
        tool: Tool,
        args: Any,
        origin: Origin | None = None,
        inject: Mapping[str, Any] | None = None,
        through: Callable[[], Any] | None = None,
    ) -> Flow[Outcome]:
        if tool.effect == "write" and (outer := now_running()) and not outer.may_write:
            raise NotPermitted(
                f"{tool.name} is a write, and was called from a read, a preview or a readback. Nothing ran."
            )
        origin = origin or self._origin()
        if through:
            tool = Passage(tool, args, through).tool(inject or {})
        elif tool.injection or inject:
            is_over = origin.resumes is not None and origin.resumes.state not in WAITING
            tool = tool.serving(inject or {}, may_run=not is_over)
        return call_flow(self.registry, tool, args, origin)


def _several(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _seconds(value: Duration | None, name: str) -> float | None:
    return None if value is None else seconds(value, Place(name))
