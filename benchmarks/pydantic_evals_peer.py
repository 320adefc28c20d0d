"""The same work as the benchmark's suite, in pydantic-evals with a task that calls the SDK. It runs in its own venv."""

import json
import sys
from pathlib import Path

import anthropic
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected

rows = [json.loads(line) for line in Path("cases.jsonl").read_text(encoding="utf-8").splitlines()]
client = anthropic.AsyncAnthropic(http_client=anthropic.DefaultAioHttpClient() if "--aiohttp" in sys.argv else None)


async def ask(question):
    messages = [{"role": "user", "content": question}]
    reply = await client.messages.create(model="claude-sonnet-5-6", max_tokens=16000, messages=messages)
    return reply.content[0].text


cases = [Case(name=row["id"], inputs=row["question"], expected_output=row["answer"]) for row in rows]
report = Dataset(name="sums", cases=cases, evaluators=[EqualsExpected()]).evaluate_sync(
    ask, max_concurrency=64, progress=False
)
passed = sum(all(result.value for result in case.assertions.values()) for case in report.cases)
print(json.dumps({"slices": {"overall": {"passed": passed}}}))
