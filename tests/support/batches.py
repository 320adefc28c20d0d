"""A loopback stand-in for the Message Batches API, beside the one for direct calls. It bills each success once."""

import json
import random
import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from aiohttp import web

from tallystick.testing.stand_in import Request, StandIn, error, message

PATH = "/v1/messages/batches"


@dataclass
class Batch:
    id: str
    requests: list
    created: datetime = field(default_factory=lambda: datetime.now(UTC))
    polls: int = 0
    lines: list | None = None
    counts: Counter = field(default_factory=Counter)
    is_cancelled: bool = False


class BatchStandIn(StandIn):
    """`fate` maps a `Request` and its number of tries to how it ends; by default, as the script answers it.

    `at` is called with the name of each step as it happens. What it returns, if anything, is sent as the answer, and
    "drop" closes the connection.
    """

    def __init__(self, script):
        super().__init__(script)
        self.batches, self.billed, self.tries = [], Counter(), Counter()
        self.fate = lambda request, tries: None
        self.at = lambda step: None
        self.headers = {}
        """Those of the latest request at each step."""
        self.polls_needed, self.most_requests, self.most_bytes = 1, 100_000, 256_000_000

    def routes(self, router):
        router.add_post(PATH, self._create)
        router.add_get(PATH, self._list)
        router.add_get(PATH + "/{id}", self._get)
        router.add_get(PATH + "/{id}/results", self._results)
        router.add_post(PATH + "/{id}/cancel", self._cancel)
        super().routes(router)

    def add(self, requests):
        self.batches.append(batch := Batch(f"msgbatch_{len(self.batches):04}", requests))
        return batch

    async def _create(self, http):
        data = await http.read()
        requests = json.loads(data)["requests"]
        ids = [each["custom_id"] for each in requests]
        is_valid = len(set(ids)) == len(ids) <= self.most_requests and all(
            re.fullmatch(r"[\w-]{1,64}", each, re.ASCII) for each in ids
        )
        if not is_valid or any("stream" in each["params"] for each in requests) or len(data) > self.most_bytes:
            return web.json_response(error(400).body, status=400)
        if (answer := self._step("creating", http)) is not None:
            return answer
        return self._answer("created", http, self._shown(self.add(requests), http))

    async def _list(self, http):
        newest_first = self.batches[::-1]
        start = next((n + 1 for n, each in enumerate(newest_first) if each.id == http.query.get("after_id")), 0)
        page = newest_first[start : start + min(3, int(http.query.get("limit", 20)))]
        for batch in page:
            self._age(batch)
        body = {"data": [self._shown(each, http) for each in page], "has_more": start + len(page) < len(newest_first)}
        return self._answer("listed", http, body)

    async def _get(self, http):
        if (batch := self._find(http)) is None:
            return web.json_response(error(404).body, status=404)
        self._age(batch)
        return self._answer("polled", http, self._shown(batch, http))

    async def _cancel(self, http):
        self._find(http).is_cancelled = True
        return web.json_response(self._shown(self._find(http), http))

    async def _results(self, http):
        if (answer := self._step("results", http)) is not None:
            return answer
        return web.Response(body=b"".join(self._find(http).lines), content_type="application/x-jsonl")

    def _find(self, http):
        return next((each for each in self.batches if each.id == http.match_info["id"]), None)

    def _step(self, name, http):
        self.headers[name] = http.headers
        if (answer := self.at(name)) == "drop":
            http.transport.close()
            return web.Response()
        return answer and web.json_response(answer.body, status=answer.status)

    def _answer(self, name, http, body):
        return web.json_response(body) if (answer := self._step(name, http)) is None else answer

    def _age(self, batch):
        batch.polls += 1
        if batch.lines is None and (batch.polls > self.polls_needed or batch.is_cancelled):
            batch.lines = [line for n, each in enumerate(batch.requests) for line in self._lines(batch, n, each)]
            random.Random(0).shuffle(batch.lines)

    def _lines(self, batch, number, entry):
        request = Request(PATH, {}, entry["params"], 0, 0)
        self.tries[request.prompt] += 1
        fate = "canceled" if batch.is_cancelled and number % 2 else self.fate(request, self.tries[request.prompt])

        def line(result):
            return json.dumps({"custom_id": entry["custom_id"], "result": result}, ensure_ascii=False).encode() + b"\n"

        if fate in ("expired", "canceled", "missing"):
            batch.counts["expired" if fate == "missing" else fate] += 1
            return [] if fate == "missing" else [line({"type": fate})]
        answer = error(fate) if isinstance(fate, int) else self.script(request)
        answer = message(answer) if isinstance(answer, str) else answer
        kind = "succeeded" if answer.status == 200 else "errored"
        batch.counts[kind] += 1
        self.billed[request.prompt] += kind == "succeeded"
        own = line({"type": kind, "message" if kind == "succeeded" else "error": answer.body})
        other = line({"type": "succeeded", "message": message("another's").body})
        return {"twice": [own, own], "conflicting": [own, other], "garbled": [own[:30] + b"\n"]}.get(fate, [own])

    def _shown(self, batch, http):
        ended = batch.lines is not None
        counts = dict.fromkeys(("succeeded", "errored", "canceled", "expired"), 0) | batch.counts
        return {
            "id": batch.id,
            "type": "message_batch",
            "processing_status": "ended" if ended else "canceling" if batch.is_cancelled else "in_progress",
            "request_counts": {"processing": 0 if ended else len(batch.requests), **counts},
            "created_at": batch.created.isoformat(),
            "expires_at": (batch.created + timedelta(days=1)).isoformat(),
            "results_url": f"{self.url}{PATH}/{batch.id}/results" if ended else None,
        }
