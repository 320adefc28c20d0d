"""Fills in an app's request. A case's text is one value wherever it stands, and can never change where it goes."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec
from yarl import URL

from tallystick.documents.settings import Place
from tallystick.errors import InputError
from tallystick.evals.candidates.prompts import Prompt
from tallystick.evals.candidates.trajectories import text_of
from tallystick.evals.datasets.cases import Case
from tallystick.evals.datasets.tables import Row, as_text
from tallystick.evals.suite.http import Http
from tallystick.evals.suite.templates import Template, Templates
from tallystick.providers.http.secrets import RequestSecrets

_OWN_NAMES = {"prompt", "messages", "system", "conversation_id"}
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_SHAPES_DELIVERY = {"host", "content-length", "transfer-encoding"}
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_ADDRESS = re.compile(r"(https?://[^/?#\s]+)(.*)", re.DOTALL)
_URL_SYNTAX = "%/:?&=@+,;$!*'()[]"


class AppRequest(NamedTuple):
    method: str
    url: URL
    headers: dict[str, str]
    body: bytes | None


class RequestTemplate:
    def __init__(self, http: Http, templates: Templates, place: Place, secrets: RequestSecrets) -> None:
        self.names: set[str] = set()
        """The columns that it uses, and those of `prompt`, `messages`, `system` and `conversation_id`."""
        self.left_to_columns: set[str] = set()
        """Of those names, the ones that the suite gives no meaning, so that a case's own column comes first."""
        self._secrets = secrets
        self._place = place
        self._method = http.method or ("GET" if http.body is None else "POST")
        self._url = self._template(http.url.strip(), place["url"], lambda text: quote(text, safe=""))
        self._base = self._fixed_base()
        self.origin = self._base.origin()
        self.has_fixed_url = self._url.is_constant
        self._headers = {name: self._header(name, source) for name, source in (http.headers or {}).items()}
        self._body = self._compiled(http.body, place["body"])
        self._defaults = {}
        if http.body is not None and "content-type" not in map(str.lower, self._headers):
            self._defaults["Content-Type"] = "application/json"
        templates.columns |= self.names - _OWN_NAMES

    def render(self, prompt: Prompt, case: Case, conversation_id: Any) -> AppRequest:
        """Raises `InputError` for a case that cannot be sent as it is."""
        if not self.names.isdisjoint(_OWN_NAMES):
            case = msgspec.structs.replace(case, row=Row(case.row | self._own_values(prompt, case, conversation_id)))
        headers = dict(self._defaults)
        for name, template in self._headers.items():
            value = template.text(case)
            if _CONTROL.search(value):
                problem = f"the header {name} would hold a line break or a control character. Send it in the body."
                raise InputError(problem, case.where)
            headers[name] = self._secrets.filled(value)
        body = None if self._body is None else as_text(self._filled(self._body, case)).encode()
        return AppRequest(self._method, self._address(case), headers, body)

    def _own_values(self, prompt: Prompt, case: Case, conversation_id: Any) -> dict[str, Any]:
        values = {"prompt": text_of(prompt.turns[-1]["content"]), "conversation_id": conversation_id}
        for name in self.left_to_columns & case.row.keys():
            del values[name]
        if prompt.system is not None or "system" not in case.row:
            values["system"] = prompt.system or ""
        if "messages" in self.names:
            messages = prompt.messages()
            if prompt.system is not None and "system" not in self.names:
                messages = [{"role": "system", "content": prompt.system}, *messages]
            values["messages"] = messages
        return values

    def _address(self, case: Case) -> URL:
        parts = _ADDRESS.fullmatch(self._secrets.filled_url(self._url.text(case)))
        assert parts is not None, "the start of the address is fixed, and was checked"
        rest = quote(parts[2].partition("#")[0], safe=_URL_SYNTAX)
        if not {".", ".."}.isdisjoint(rest.partition("?")[0].split("/")):
            problem = "a part of the URL's path would be only dots, which means another path. Send it in the body."
            raise InputError(problem, case.where)
        return URL(str(self._base).removesuffix("/") + rest, encoded=True)

    def _fixed_base(self) -> URL:
        """The scheme, the user and the host, which must end before the first tag."""
        fixed = re.split(r"\{[{%#]", self._url.source, maxsplit=1)[0]
        parts = _ADDRESS.fullmatch(self._secrets.filled_url(fixed))
        try:
            if parts and (parts[2] or self._url.is_constant) and (base := URL(parts[1])).host and base.port:
                return base
        except ValueError:
            pass  # Its words may hold a secret.
        raise self._place["url"].error(
            "it must start like https://example.com/ or ${APP_URL}/, and a case can fill in only what follows that."
        )

    def _header(self, name: str, source: str) -> Template:
        place = self._place["headers"][name]
        if not _HEADER_NAME.fullmatch(name):
            raise place.error("this is not a header's name. Use letters, digits and hyphens.")
        template = self._template(source, place)
        if name.lower() in _SHAPES_DELIVERY and not template.is_constant:
            raise place.error("a case cannot fill in this header. Give it a fixed value, or remove it.")
        return template

    def _template(self, source: str, place: Place, escape: Callable[[str], str] = str) -> Template:
        template = Template(self._secrets.marked(source, place), place, escape)
        self.names |= template.columns
        return template

    def _compiled(self, value: Any, place: Place) -> Any:
        if isinstance(value, dict):
            return {str(key): self._compiled(each, place[key]) for key, each in value.items()}
        if isinstance(value, list):
            return [self._compiled(each, place[index]) for index, each in enumerate(value)]
        return self._template(value, place) if isinstance(value, str) else value

    def _filled(self, value: Any, case: Case) -> Any:
        if isinstance(value, dict):
            return {key: self._filled(each, case) for key, each in value.items()}
        if isinstance(value, list):
            return [self._filled(each, case) for each in value]
        if not isinstance(value, Template):
            return value
        found = value.value(case)
        return self._secrets.filled(found) if isinstance(found, str) else found
