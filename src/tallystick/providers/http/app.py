"""An app behind a URL as a candidate. One call is one conversation, which shares nothing with any other."""

from __future__ import annotations

import re
import uuid
from typing import Any, Literal

import msgspec

from tallystick.documents.settings import Place
from tallystick.errors import InputError
from tallystick.evals.candidates.calls import CallFailed, Next
from tallystick.evals.candidates.definitions import HttpCandidate
from tallystick.evals.candidates.prompts import Prompt
from tallystick.evals.candidates.replies import Reply
from tallystick.evals.datasets.cases import Case
from tallystick.evals.suite.http import APP_RETRIES
from tallystick.evals.suite.templates import Templates
from tallystick.providers.http.reply import ReplyReader
from tallystick.providers.http.request import RequestTemplate
from tallystick.providers.http.secrets import RequestSecrets
from tallystick.providers.http.transport import AppConnection


class AppCaller:
    timeout = 300.0
    retries = APP_RETRIES
    start_slowly = True
    priced = None

    def __init__(self, candidate: HttpCandidate, templates: Templates, place: Place) -> None:
        http = candidate.http
        for key in ("sources", "unbound"):
            if getattr(candidate, key) is not None:
                raise place[key].error("this has no effect with `http`. Remove it.")
        secrets = RequestSecrets()
        self.request = RequestTemplate(http, templates, place["http"], secrets)
        self.reader = ReplyReader(http, place["http"], secrets)
        self.connection = AppConnection(self.request.origin)
        self.gives_ids = http.conversation_id is not None
        if not self.gives_ids:
            self.request.left_to_columns.add("conversation_id")
        if candidate.prompt is None:
            self.request.left_to_columns.add("prompt")
        self.sends_history = "messages" in self.request.names
        self.label = re.sub(r"(?<=://)[^/]*@|[?#].*", "", http.url.strip())
        self.uncappable = None if http.cost else "it reports no cost. Give the path of that as `cost`"
        self.identity: dict[str, Any] = {
            # As it is written, so with the names of the secrets and none of their values.
            "http": msgspec.json.encode(http).decode(),
            "endpoint": [str(self.request.origin)],
        }
        self.reuse: Literal["always", "to resume", "never"] = "never"
        if http.version is not None and not secrets.may_shape_answers:
            self.reuse = "always"
        elif candidate.build is not None and not secrets.may_shape_answers:
            self.reuse = "to resume"

    def vet(self, prompt: Prompt, case: Case) -> None:
        if not self.sends_history and (len(prompt.turns) > 1 or prompt.attachments):
            problem = 'the request would leave out its earlier turns or attachments. Put "{{ messages }}" in the body.'
            raise InputError(problem, case.where)
        if prompt.system is not None and self.request.names.isdisjoint({"system", "messages"}):
            problem = 'the request would leave out the system text. Put "{{ system }}" in the body, or remove that.'
            raise InputError(problem, case.where)
        self.request.render(prompt, case, "")

    async def call(self, prompt: Prompt, case: Case) -> Reply:
        return await AppConversation(self).turn(prompt, case)

    async def aclose(self) -> None:
        await self.connection.aclose()


class AppConversation:
    """Keeps the id and the cookies by which an app knows a conversation."""

    def __init__(self, app: AppCaller) -> None:
        self._app = app
        self._id: Any = None if app.gives_ids else str(uuid.uuid4())
        self._cookies: dict[str, str] = {}

    async def turn(self, prompt: Prompt, case: Case) -> Reply:
        """One try. Raises `CallFailed`."""
        app = self._app
        try:
            request = app.request.render(prompt, case, self._id)
        except InputError as error:  # A simulated user's words, which no one could vet before the run.
            raise CallFailed("harness", error.message, Next.GIVE_UP) from None
        response = await app.connection.send(request, self._cookies)
        try:
            reply, given_id = app.reader.read(response)
        except CallFailed as failure:
            if failure.status == 404 and not app.request.has_fixed_url:
                failure.then = Next.GIVE_UP  # It says nothing of the other cases' addresses.
            raise
        if app.gives_ids:
            self._id = given_id
        return reply
