"""Sealed holdouts and signed releases in a scratch project."""

import base64
import hashlib
import json

from support.project import MODEL

CANARY = "CANARY"
KEY = {"holdout_key": "holdout.key"}


def secret_cases(count, start=0, **columns):
    """Each has words of its own, in English or Japanese. The right answer is the question in capitals."""

    def words(n):
        noise = hashlib.sha256(str(n).encode()).hexdigest()
        return "".join(chr(0x4E00 + int(noise[k : k + 3], 16)) for k in range(0, 60, 3)) if n % 2 else noise

    questions = {n: f"{CANARY}q {words(n)}" for n in range(start, start + count)}
    return [
        {"id": f"{CANARY}-{n}", "question": text, "answer": text.upper(), **columns} for n, text in questions.items()
    ]


def seal(project, cases, *options, name="holdout"):
    """The plain file is gone afterwards."""
    plain = project.write(f"{name}.jsonl", cases)
    done = project.cli("holdout", "seal", plain, "--key", "holdout.key", *options)
    assert done.returncode == 0, done.stderr
    plain.unlink()


def holdout_suite(project, **keys):
    defaults = {"candidate": MODEL, "datasets": ["holdout.sealed"], "gate": {"holdout": {"pass_rate": 0.5}}}
    return project.suite(**defaults | keys)


def failing(cases):
    """A model that answers all of `secret_cases` but these."""
    wrong = {case["question"] for case in cases}
    return lambda request: "no" if request.prompt in wrong else request.prompt.upper()


def sizes(report):
    return {name: report.slices[name].cases for name in ("holdout", "dev") if name in report.slices}


def statement(project, file="release.json"):
    return json.loads(base64.b64decode(json.loads((project.folder / file).read_bytes())["payload"]))


def sign(project, run="latest", out="release.json", *options):
    if not (project.folder / "key.pem").exists():
        project.cli("ledger", "keygen", "key")
    return project.cli("release", "sign", run, "--key", "key.pem", "--out", out, *options)


def verify(project, file="release.json", key="key.pub.pem"):
    return project.cli("release", "verify", file, "--key", key)
