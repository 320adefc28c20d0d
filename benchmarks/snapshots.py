"""Times the saving before a command beside `git status`, and measures what a one-word edit adds to the store.

python benchmarks/snapshots.py [FILES ...]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tallystick import Guard
from tallystick.guard.snapshots.recorder import Recorder

FILES_IN_A_FOLDER = 20
ROUNDS = 15


def make_repository(folder: Path, files: int) -> None:
    for number in range(files):
        index = number // FILES_IN_A_FOLDER
        path = folder / f"package{index // 25}" / f"module{index}" / f"file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"def function_{number}():\n    return {number}\n" * 30, encoding="utf-8")
    (folder / "tallystick.yaml").write_text("policy: []\n", encoding="utf-8")
    for words in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        git(folder, "-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "gc.auto=0", *words)


def git(folder: Path, *words: str) -> None:
    subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True)


def timed(work) -> tuple[float, float]:
    """Milliseconds by the clock, and of processor time with that of child processes."""
    import resource

    def used() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    began = time.perf_counter()
    used_before = used()
    work()
    return (time.perf_counter() - began) * 1000, (used() - used_before) * 1000


def report(name: str, times: list[tuple[float, float]]) -> None:
    clock, processor = (statistics.median(each) for each in zip(*times, strict=True))
    print(f"  {name:<28}{clock:10.1f} ms{processor:10.1f} ms of processor time")


def time_saving(folder: Path, files: int) -> None:
    make_repository(folder, files)
    with Guard(folder / "tallystick.yaml") as guard:

        def save() -> None:
            recorder = Recorder(guard.registry)
            recorder.begin(os.urandom(8).hex(), recorder.save("Bash", {"command": "npm test"}, str(folder)))

        def save_after_an_edit() -> None:
            (folder / "package0/module0/file0.py").write_text(os.urandom(500).hex(), encoding="utf-8")
            save()

        print(f"{files:,} files")
        report("first snapshot", [timed(save)])
        while not Recorder(guard.registry).can_undo("Bash", {"command": "rm -r package*"}, str(folder)):
            pass
        pairs = [(timed(save), timed(lambda: git(folder, "status"))) for _ in range(ROUNDS)]
        report("nothing has changed", [ours for ours, _ in pairs])
        report("one file has changed", [timed(save_after_an_edit) for _ in range(ROUNDS)])
        report("git status", [theirs for _, theirs in pairs])


def measure_edits(folder: Path) -> None:
    sources = sorted(Path(os.__file__).parent.glob("*.py"))
    text = b"".join(each.read_bytes() for each in sources)
    (folder / "tallystick.yaml").write_text("policy: []\n", encoding="utf-8")
    print(f"Edits of {len(text) / 1e6:.1f} MB of Python's own source")
    with Guard(folder / "tallystick.yaml") as guard, Recorder(guard.registry).store.opened() as store:
        for name, content in (("first", text), ("second", text.replace(b"import", b"use", 1))):
            size = store.path.stat().st_size
            store.put(content, tightly=True)
            store.commit()
            store.empty_log()
            print(f"  the {name} adds {(store.path.stat().st_size - size) / len(text):.1%} of its size")


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or ["1000", "50000"]):
        with tempfile.TemporaryDirectory() as scratch:
            time_saving(Path(scratch).resolve(), count)
    with tempfile.TemporaryDirectory() as scratch:
        measure_edits(Path(scratch).resolve())
