import io
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from multiprocessing import get_context

import numpy as np
import pytest

from bayescheck import BayescheckError
from bayescheck.core import progress as bars
from bayescheck.core.executors import Failure, run_jobs
from bayescheck.core.journal import Journal

QUIET = {"description": "Jobs", "progressbar": False}


def noise(job):
    number, seed = job
    if number == 3:
        raise ValueError("three")
    return {"value": np.random.default_rng(seed).normal(), "missing": np.nan}


def complete(journal, count, work=noise, executor=None):
    jobs = {str(number): number for number in range(count)}
    return journal.complete(work, jobs, executor=executor, **QUIET)


def journal(out=None, seed=1, model="a"):
    return Journal(out, "each", lambda: {"model": model}, seed)


class Inline(Executor):
    """Runs what it is sent at once; a chunk that holds the job "poison" dies as a worker would."""

    def submit(self, function, *arguments):
        future = Future()
        if b"poison" in arguments[-1]:
            future.set_exception(OSError("worker died"))
        else:
            future.set_result(function(*arguments))
        return future


def test_rows_do_not_depend_on_the_workers_and_errors_are_recorded():
    alone = complete(journal(), 700)
    with ThreadPoolExecutor(3) as pool:
        assert repr(complete(journal(), 700, executor=pool)) == repr(alone)
    assert repr(complete(journal(), 700, executor=Inline())) == repr(alone)
    assert alone["3"] == {"problem": "ValueError: three"}
    assert len({row.get("value") for row in alone.values()}) == 700


def test_a_job_that_kills_its_worker_takes_no_other_with_it(tmp_path):
    jobs = {str(number): "poison" if number == 5 else "fine" for number in range(1000)}
    out = tmp_path / "run"
    rows = journal(out).complete(lambda job: {"job": job[0]}, jobs, executor=Inline(), **QUIET)
    assert [key for key, row in rows.items() if "problem" in row] == ["5"]
    with closing(journal(out)) as resumed:
        assert jobs.keys() - resumed.rows.keys() == {"5"}


def test_a_broken_process_pool_is_reported_row_by_row():
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        jobs = dict.fromkeys(range(300), 1)
        outcomes = run_jobs(lambda job: os._exit(job), jobs, executor=pool, **QUIET)
    assert len(outcomes) == 300
    assert all(isinstance(each, Failure) and each.lost for each in outcomes.values())


def test_an_interrupted_run_resumes_with_its_seed_even_from_a_torn_line(tmp_path):
    out, calls = tmp_path / "new" / "run.jsonl", []

    def work(job):
        calls.append(job[0])
        if len(calls) == 7:
            raise KeyboardInterrupt
        return noise(job)

    first = journal(out, seed=None)
    with pytest.raises(KeyboardInterrupt):
        complete(first, 10, work)
    out.write_bytes(out.read_bytes()[:-5])
    rows = complete(journal(out, seed=None), 10, work)
    assert calls[7:] == [5, 6, 7, 8, 9]
    assert rows["9"]["value"] == noise((9, first.seed_for("9")))["value"]
    assert repr(complete(journal(out, seed=None), 10, work)) == repr(rows)
    assert len(calls) == 12


def test_out_refuses_other_runs_versions_and_files_and_leaves_them_alone(tmp_path):
    out = tmp_path / "run.jsonl"
    complete(journal(out), 2)
    with pytest.raises(BayescheckError, match="in its model"):
        journal(out, model="b")
    with pytest.raises(BayescheckError, match="in its seed"):
        journal(out, seed=2)
    header = json.loads(out.read_text().splitlines()[0])
    for text, complaint in [
        (json.dumps(header | {"version": 2}), "version 2"),
        ("a,b", "not written"),
    ]:
        out.write_text(text)
        with pytest.raises(BayescheckError, match=complaint):
            journal(out)
        assert out.read_text() == text
    with pytest.raises(BayescheckError, match="cannot be used"):
        journal(out / "below a file")


def test_unusable_executors_and_work_are_refused():
    lock = threading.Lock()
    with pytest.raises(BayescheckError, match="concurrent"):
        run_jobs(abs, {0: 1}, executor=4, **QUIET)
    with pytest.raises(BayescheckError, match="pickled"):
        run_jobs(lambda job: lock, {0: 1}, executor=Inline(), **QUIET)


class Screen(io.StringIO):
    def __init__(self, terminal):
        super().__init__()
        self.isatty = lambda: terminal


@pytest.mark.parametrize(
    ("terminal", "enabled", "patience", "shown"),
    [
        (True, True, 0, True),
        (False, True, 0, False),
        (True, False, 0, False),
        (True, True, 99, False),
    ],
)
def test_progress_shows_only_slow_jobs_on_a_terminal(
    monkeypatch, terminal, enabled, patience, shown
):
    screen = Screen(terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setattr(bars, "PATIENCE_SECONDS", patience)
    bars._display.cache_clear()
    with bars.progress("outer", 2, enabled) as advance, bars.progress("[b]inner", None, enabled):
        advance()
        for timer in threading.enumerate():
            if isinstance(timer, threading.Timer) and not timer.interval:
                timer.join()
        if shown:
            bars._display().refresh()
    bars._display.cache_clear()
    assert ("outer" in screen.getvalue() and "[b]inner" in screen.getvalue()) == shown
    assert bool(screen.getvalue()) == shown


def test_a_journal_cut_off_at_any_byte_resumes(tmp_path):
    out = tmp_path / "run.jsonl"
    rows, whole = complete(journal(out), 2), out.read_bytes()
    for length in range(len(whole)):
        out.write_bytes(whole[:length])
        assert repr(complete(journal(out), 2)) == repr(rows)
        assert out.read_bytes() == whole
    # The first release could leave the first row on the header's line.
    out.write_bytes(whole.replace(b"\n", b"", 1))
    assert repr(complete(journal(out), 2, work=None)) == repr(rows)


def test_a_second_run_on_a_journal_is_refused(tmp_path):
    first = journal(tmp_path)
    with ThreadPoolExecutor(1) as pool, pytest.raises(BayescheckError, match="in use"):
        pool.submit(journal, tmp_path / "each.jsonl").result()
    assert repr(complete(first, 2)) == repr(complete(journal(tmp_path), 2, work=None))
    assert [each.name for each in tmp_path.iterdir()] == ["each.jsonl"]


HOLDER = """
import os, sys
from bayescheck.core.journal import Journal
held = Journal(sys.argv[1], "each", lambda: {"model": "a"}, 1)
if not os.fork():
    print(flush=True)
sys.stdin.read()
"""


def test_a_killed_run_leaves_no_lock_though_its_forked_worker_lives(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, tmp_path], **pipes) as other:
        other.stdout.readline()
        with pytest.raises(BayescheckError, match="in use"):
            journal(tmp_path)
        other.send_signal(signal.SIGKILL)
        other.wait()
        assert len(complete(journal(tmp_path), 2)) == 2
