"""Async Python checks run side by side, and mean what they would one at a time."""

import asyncio
import gc
import sqlite3
import sys
import time
from collections import Counter

import pytest

import tallystick
from tallystick import Candidate, Check, Dataset, Suite

from support.project import numbered


def suite_for(*checks, cases=12, **keys):
    candidate = Candidate(python=str.upper, prompt="{{ question }}")
    return Suite(candidate=candidate, datasets=[Dataset(cases=numbered(cases))], checks=list(checks), **keys)


def statuses(report):
    return [case.trials[0].error_kind or case.trials[0].status for case in report.cases]


class Watched:
    def __init__(self):
        self.calls = Counter()
        self.running = 0
        self.most = 0

    async def check(self, output, case):
        self.calls[output] += 1
        self.running += 1
        self.most = max(self.most, self.running)
        for _ in range(20 - int(output[1:]) % 7):  # So that they end in another order than they began.
            await asyncio.sleep(0)
        self.running -= 1
        return int(output[1:]) % 3 == 0


@pytest.mark.medium
@pytest.mark.parametrize("way", ["plain", "behind a lambda", "in any_of", "stopping early"])
def test_async_checks_run_side_by_side_up_to_the_concurrency(project, way):
    watched = Watched()
    sync_calls = []

    async def plain(output, case):
        return await watched.check(output, case)

    check = Check(python=plain)
    if way == "behind a lambda":
        check = Check(python=lambda output, case: plain(output, case))
    elif way == "in any_of":
        check = Check(any_of=[Check(python=lambda output, case: bool(sync_calls.append(output))), check])
    report = tallystick.run(suite_for(check, cases=300), concurrency=4, stop_early=way == "stopping early")
    assert watched.most == 4
    assert set(watched.calls.values()) == {1}
    assert len(sync_calls) == len(set(sync_calls))
    assert statuses(report) == ["failed" if int(case.id[1:]) % 3 else "passed" for case in report.cases]


@pytest.mark.medium
def test_one_async_checks_error_or_timeout_is_no_score_and_spares_the_others(project):
    async def blocks():
        time.sleep(600)

    async def check(output, case):
        await asyncio.sleep(0)
        if output == "Q0":
            await asyncio.sleep(600)
        elif output == "Q1":
            await blocks()
        elif output == "Q2":
            await asyncio.gather(blocks(), return_exceptions=True)
        elif output == "Q3":
            await asyncio.wait([asyncio.create_task(asyncio.sleep(600))])
        elif output == "Q4":
            raise TimeoutError
        elif output == "Q5":
            sys.exit(0)
        elif output == "Q6":
            raise asyncio.CancelledError
        for _ in range(3):
            await asyncio.sleep(0.001)
        return None if output == "Q7" else True

    report = tallystick.run(suite_for(Check(python=check, timeout="500ms")))
    assert statuses(report) == ["timeout"] * 4 + ["harness"] * 4 + ["passed"] * 4


def test_an_answer_given_after_the_cancellation_is_no_score(project):
    async def check(output, case):
        try:
            return await asyncio.sleep(600)
        except asyncio.CancelledError:
            return True

    assert statuses(tallystick.run(suite_for(Check(python=check, timeout="50ms")))) == ["timeout"] * 12


@pytest.mark.medium
def test_an_async_check_that_blocks_is_timed_out_off_the_main_thread(project):
    async def check(output, case):
        await asyncio.sleep(0)
        if output == "Q1":
            time.sleep(600)
        return True

    report = asyncio.run(tallystick.arun(suite_for(Check(python=check, timeout="500ms"), cases=4)))
    assert statuses(report) == ["passed", "timeout", "passed", "passed"]


def test_what_is_bound_to_a_thread_or_a_loop_serves_every_call_of_every_run(project):
    database = sqlite3.connect(":memory:")
    turns = asyncio.Semaphore(2)

    async def check(output, case):
        async with turns:
            await asyncio.sleep(0)
            return database.execute("select 1").fetchone() == (1,)

    assert [tallystick.run(suite_for(Check(python=check))).verdict for _ in range(2)] == ["PASS", "PASS"]
    database.close()


def test_an_interrupt_in_an_async_check_stops_the_run_and_logs_nothing(project, caplog):
    async def check(output, case):
        if output == "Q3":
            raise KeyboardInterrupt
        await asyncio.sleep(600)

    with pytest.raises(KeyboardInterrupt):
        tallystick.run(suite_for(Check(python=check)))
    gc.collect()
    assert caplog.records == []
