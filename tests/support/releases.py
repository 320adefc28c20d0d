"""Sealed holdouts and signed releases in a scratch project."""

import hashlib

CANARY = "CANARY"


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


def sign(project, run="latest", out="release.json", *options):
    if not (project.folder / "key.pem").exists():
        project.cli("ledger", "keygen", "key")
    return project.cli("release", "sign", run, "--key", "key.pem", "--out", out, *options)


def verify(project, file="release.json", key="key.pub.pem"):
    return project.cli("release", "verify", file, "--key", key)
