"""What a run's labels will likely show, worked out once for each sample and without keeping the labeller waiting.

A forecast reads the whole run, which takes seconds for a large one. That is left to a process of its own, since a
thread would hold Python's lock against every request, and the server would keep the memory.
"""

from __future__ import annotations

import pickle
import subprocess
import sys
import threading
from concurrent.futures import Future
from functools import partial

import msgspec

from tallystick.config.database import Address
from tallystick.console import log
from tallystick.console.caches.recent import Recent
from tallystick.digest import digest
from tallystick.evals.judges import records
from tallystick.evals.judges.labels.labelling import Queue
from tallystick.evals.judges.labels.outlook import Outlook, is_wanted, outlook
from tallystick.evals.storage.history import report_of
from tallystick.ledger import Ledger
from tallystick.threads import DaemonThreads

MOST_CASES_AWAITED = 2000
_LONGEST_SECONDS = 1800
_KEPT = 16


class Forecasts:
    def __init__(self) -> None:
        self._recent = Recent[Future[Outlook | None]](_KEPT)
        self._threads = DaemonThreads()
        self._one_at_a_time = threading.Lock()

    def of(self, ledger: Ledger, queue: Queue) -> Future[Outlook | None]:
        """For a small run it is done on return."""
        return self._recent.get(_state_of(ledger, queue), partial(self._begin, ledger, queue))

    def _begin(self, ledger: Ledger, queue: Queue) -> Future[Outlook | None]:
        if queue.judged_cases > MOST_CASES_AWAITED and is_wanted(queue):
            return self._threads.submit(self._elsewhere, ledger.store.address, queue.report.run)
        done = Future[Outlook | None]()
        done.set_result(outlook(ledger, queue))
        return done

    def _elsewhere(self, address: Address, run: str) -> Outlook | None:
        """Labelling goes on without a forecast that fails. The address may hold a password, so it is no argument."""
        command = [sys.executable, "-P", "-m", __name__]
        try:
            with self._one_at_a_time:
                asked = pickle.dumps((address, run))
                done = subprocess.run(command, input=asked, capture_output=True, timeout=_LONGEST_SECONDS, check=True)
        except (OSError, subprocess.SubprocessError) as error:
            said = (getattr(error, "stderr", None) or b"").decode(errors="replace")
            log.error("The forecast for run %s failed: %s\n%s", run, error, said)
            return None
        found: Outlook | None = msgspec.json.decode(done.stdout, type=Outlook | None)
        return found


def _state_of(ledger: Ledger, queue: Queue) -> str:
    """All that a forecast depends on. It stays the same from one question of a sample to the next."""
    labels = records.all_labels(ledger)
    answers = [labels[key].by for case in queue.ranking.within(queue.whole(labels)) for key in case.questions]
    calibrations = [len(each.calibrations) for each in records.versions(ledger)]
    return digest([queue.report.run, queue.cutoffs(), answers, calibrations])


def _answer_the_server() -> None:
    address, run = pickle.load(sys.stdin.buffer)
    with Ledger(address, create=False) as ledger:
        sys.stdout.buffer.write(msgspec.json.encode(outlook(ledger, Queue(ledger, report_of(ledger, run)))))


if __name__ == "__main__":
    _answer_the_server()
