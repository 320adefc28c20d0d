"""Chooses a model's provider, and calls one that a plugin registered.

The provider is not what is being tested. So unlike a Python candidate's, none of its exceptions fails a case.
"""

from __future__ import annotations

import asyncio
import copy
import inspect
from functools import partial
from typing import Any, Literal

import msgspec

from tallystick.documents.settings import Place, convert
from tallystick.errors import describe, suggest
from tallystick.evals.candidates import envelopes
from tallystick.evals.candidates.calls import Caller, CallFailed, Next
from tallystick.evals.candidates.code.function import outside_failure, reply_from
from tallystick.evals.candidates.definitions import ModelCandidate
from tallystick.evals.candidates.prompts import INPUT_KEYS, Prompt
from tallystick.evals.candidates.replies import STOP_REASONS, Reply
from tallystick.evals.datasets.cases import Case
from tallystick.evals.suite.candidate import Candidate
from tallystick.evals.suite.registration import Registration
from tallystick.evals.suite.templates import Templates
from tallystick.evals.suite.values import given
from tallystick.threads import DaemonThreads

_HANDLED_FOR_IT = {*INPUT_KEYS, "provider", "provider_settings", "provenance", "timeout", "retries"}


def model_caller(candidate: ModelCandidate, templates: Templates, place: Place) -> Caller:
    name = candidate.provider or "anthropic"
    provider = templates.plugins.find("provider", name)
    if provider is None:
        known = templates.plugins.available("provider")
        raise place["provider"].error(f"{name!r} is not allowed here. {suggest(name, known)}")
    if provider.is_builder:
        caller: Caller = provider.function(candidate, templates, place)
        return caller
    return PluginCaller(provider, candidate, templates, place)


class PluginCaller:
    # Its answers may depend on what no digest shows, such as an address in the environment.
    reuse: Literal["always", "to resume", "never"] = "to resume"
    timeout = 600.0
    retries = 3
    start_slowly = True
    priced = None

    def __init__(self, provider: Registration, candidate: ModelCandidate, templates: Templates, place: Place) -> None:
        self.label = candidate.model.strip()
        self._provider = provider
        self._settings = _settings(provider, candidate, templates, place)
        try:
            inspect.signature(provider.function).bind([], **self._settings)
        except TypeError as error:
            problem = f"{provider.source} cannot be called ({error}). Let it take (messages, *, model: str)."
            raise place["provider"].error(problem) from None
        self.identity: dict[str, Any] = {
            "provider": provider.name,
            "model": self.label,
            # As text, since the order of a schema's properties shapes the answer and a digest sorts keys.
            "settings": msgspec.json.encode(self._settings).decode(),
            "plugin": templates.plugins.identity(provider),
            "files": templates.plugins.files,  # A release binds these.
        }
        if candidate.base_url:
            self.identity["endpoint"] = [candidate.base_url]
        self._threads = DaemonThreads()

    def vet(self, prompt: Prompt, case: Case) -> None:
        pass

    async def call(self, prompt: Prompt, case: Case) -> Reply:
        messages = prompt.messages()
        if prompt.system is not None:
            messages = [{"role": "system", "content": prompt.system}, *messages]
        call = partial(self._provider.function, copy.deepcopy(messages), **copy.deepcopy(self._settings))
        try:
            result = await asyncio.wrap_future(self._threads.submit(call))
            if inspect.isawaitable(result):
                result = await result
        except (Exception, SystemExit) as error:
            raise outside_failure(error) or self._failure(f"raised {describe(error)}") from error
        if not isinstance(result, str | Reply):
            raise self._failure(f"returned {result!r:.80}. Return text or a Reply.")
        reply = reply_from(result)
        if reply.crash is not None:
            raise self._failure(f"crashed: {reply.crash}")
        if reply.stop_reason not in (None, *STOP_REASONS):
            # Under another name, a reply that was cut off would be graded as whole.
            raise self._failure(f"gave the stop reason {reply.stop_reason!r}. Use one of: {', '.join(STOP_REASONS)}.")
        if isinstance(result, Reply):
            return reply
        if problem := envelopes.error_in(result):
            raise CallFailed("api", f"the provider returned an API's error, and no answer ({problem})", Next.RETRY)
        return Reply(reply.text, stop_reason="end_turn")

    async def aclose(self) -> None:
        pass

    def _failure(self, what: str) -> CallFailed:
        return CallFailed("harness", f"the provider {self._provider.name} {what}", Next.GIVE_UP)


def _settings(provider: Registration, candidate: ModelCandidate, templates: Templates, place: Place) -> dict[str, Any]:
    """The function's keyword arguments. A key that it would not be given is refused, so that none is ignored."""
    if candidate.agent is not None:
        raise place["agent"].error(f"the provider {provider.name} cannot run an agent. Use a `python` candidate.")
    accepted = provider.settings_type.__struct_fields__
    own = place["provider_settings"]
    # The node still has the YAML's bare words, so `007` stays text where text is wanted.
    values = dict(own.node or candidate.provider_settings or {})
    for key in values.keys() & {*Candidate.__struct_fields__}:
        raise own[key].error("this is a key of the candidate itself. Move it up one level.")
    for key, value in given(candidate).items():
        if key in accepted:
            values[key] = templates.document(value)
        elif key not in _HANDLED_FOR_IT and key != "model":
            raise place[key].error(f"the provider {provider.name} takes no `{key}`. Remove it, or use another.")
    return msgspec.structs.asdict(convert(values, provider.settings_type, own))
