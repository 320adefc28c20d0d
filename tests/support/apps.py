"""An app on loopback, which answers any request as its script says and keeps each one."""

import json
from dataclasses import dataclass

from aiohttp import web

from tallystick.testing import StandIn


@dataclass
class Seen:
    target: str
    query: dict
    headers: dict
    body: object


class App(StandIn):
    """`reply` is given a `Seen`, and returns JSON data or a response."""

    version = "v1"

    def reply(self, seen):
        return {"answer": {"text": seen.body["message"].replace("q", "a")}, "usd": 0.01}

    def routes(self, router):
        router.add_route("*", "/{path:.*}", self._answer)

    def candidate(self, **more):
        http = {"url": f"{self.url}/chat", "body": {"message": "{{ question }}"}, "output": "answer.text"}
        return {"http": {key: value for key, value in (http | more).items() if value is not None}}

    def versioned(self, **more):
        return self.candidate(version={"header": "x-build"}, **more)

    async def _answer(self, http):
        body = json.loads(await http.read() or "null")
        self.requests.append(seen := Seen(http.raw_path, dict(http.query), http.headers, body))
        response = self.reply(seen)
        if not isinstance(response, web.Response):
            response = web.json_response(response)
        response.headers["x-build"] = self.version
        return response
