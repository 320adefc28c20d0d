import asyncio
import signal
import threading
import time
from contextlib import suppress

import pytest

import tallystick
from tallystick import Candidate, Check, Dataset, InputError, Suite
from tallystick.evals.checks import custom

from support.project import numbered


def suite_for(function, **options):
    candidate = Candidate(python=str.upper, prompt="{{ question }}")
    return Suite(candidate=candidate, datasets=[Dataset(cases=numbered(2))], checks=[Check(python=function, **options)])


def sleeps(output, case):
    time.sleep(600 if output == "Q0" else 0)
    return True


async def waits(output, case):
    return await asyncio.sleep(600 if output == "Q0" else 0, True)


def swallows(output, case):
    with suppress(BaseException):
        sleeps(output, case)
    return True


@pytest.mark.parametrize("function", [sleeps, waits, swallows])
def test_a_check_that_hangs_is_unscored_and_the_run_goes_on(project, monkeypatch, function):
    monkeypatch.setattr(custom, "DEFAULT_TIMEOUT", 0.5)
    before = signal.getsignal(signal.SIGALRM)
    report = tallystick.run(suite_for(function))
    assert (report.errors, report.slices["overall"].passed) == ({"timeout": 1}, 1)
    assert (signal.getsignal(signal.SIGALRM), signal.getitimer(signal.ITIMER_REAL)) == (before, (0, 0))


def test_a_timeout_holds_off_the_main_thread(project):
    report = asyncio.run(tallystick.arun(suite_for(sleeps, timeout="500ms")))
    assert (report.errors, report.slices["overall"].passed) == ({"timeout": 1}, 1)


def test_a_check_stays_on_the_main_thread(project):
    suite = suite_for(lambda output, case: threading.current_thread() is threading.main_thread(), timeout=60)
    assert tallystick.run(suite).verdict == "PASS"


def test_a_timeout_of_zero_is_refused(project):
    with pytest.raises(InputError, match="from 1ms"):
        tallystick.run(suite_for(sleeps, timeout=0))
