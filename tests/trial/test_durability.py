import multiprocessing
import os
import resource
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import psycopg
import pytest

from bhtpr import Trial
from bhtpr.trial.service import running
from tests.trial.cohort import HOME, make_study
from tests.trial.server import KEY, Server, free_port, wait_until

KILLS = 50


def assert_kept(db, answered):
    """Every answer is in the log, once and unchanged, and the log is whole."""
    with Trial(db, keep_schedule=False) as trial:
        logged = trial.status()["decisions"]
        assert all(trial.decide(*key, HOME).model_dump() == answer for key, answer in answered.items())
        assert trial.status()["decisions"] == logged == len(answered)
        replay = trial.replay()
        assert (replay.difference, replay.decisions) == (None, logged)


def test_no_answer_is_lost_changed_or_duplicated_over_fifty_kills(new_trial, db, monkeypatch):
    new_trial("update_every = 20\ncap = [{doses = 3, within = 5}]").close()
    # Forking from a process that has done the imports makes each restart quick.
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload([running.__name__, "psycopg", "numba.core.registry"])
    monkeypatch.setenv("BHTPR_API_KEY", KEY)
    port, done, answered, rng = free_port(), threading.Event(), {}, np.random.default_rng(0)
    http = httpx.Client(
        base_url=f"http://127.0.0.1:{port}",
        headers={"Authorization": f"Bearer {KEY}"},
        timeout=120,
        trust_env=False,
    )

    def until_answered(path, body):
        while True:
            with suppress(httpx.TransportError):
                return http.post(path, json=body).raise_for_status().json()
            assert not gave_up.wait(0.1)

    def client(participant):
        for point in count():
            key = {"participant": participant, "time": point}
            answer = until_answered("/v1/decisions", key | {"context": HOME})
            assert answered.setdefault((participant, point), answer) == answer
            until_answered("/v1/outcomes", key | {"reward": point % 7})
            if done.is_set():
                return

    @contextmanager
    def server():
        process = processes.Process(target=running.serve, args=[db, "127.0.0.1", port, 1])
        process.start()
        try:
            yield process
        finally:
            process.kill()
            process.join()

    gave_up = threading.Event()
    with http, ThreadPoolExecutor(8) as pool:
        # Two clients for each participant, so that retries race too.
        clients = [pool.submit(client, f"p{number % 4}") for number in range(8)]
        try:
            for _ in range(KILLS):
                with server() as process:
                    enough = len(answered) + 12
                    wait_until(lambda: len(answered) > enough or not process.is_alive(), 120)  # noqa: B023
                    time.sleep(rng.uniform(0, 0.25))
                assert process.exitcode == -9
            done.set()
            with server():
                for each in clients:
                    each.result(120)
        finally:
            gave_up.set()
    assert_kept(db, answered)
    with Trial(db) as trial:
        assert trial.status()["outcomes"] == len(answered)


def survive_a_full_disk(db, log, fill, empty):
    Trial.create(make_study(), db=db).close()
    answered, refused = {}, []
    with Server(db, log) as server, ThreadPoolExecutor(4) as pool:

        def ask(point):
            reply = server.decide("ann@example.org", point, HOME)
            if reply.status_code == 200:
                answered["ann@example.org", point] = reply.json()
            else:
                assert (reply.status_code, "ann@" in reply.text) == (503, False)
                refused.append(point)

        list(pool.map(ask, range(10)))
        fill(server)
        for start in range(10, 2000, 20):
            list(pool.map(ask, points := range(start, start + 20)))
            if set(points) <= set(refused):
                break
        assert len(refused) >= 20
        assert server.http.get("/health").status_code == 503
        assert server.decide("ann@example.org", 0, HOME).json() == answered["ann@example.org", 0]
        empty(server)
        retries, refused[:] = refused[:], []
        list(pool.map(ask, retries))
        assert (refused, server.http.get("/health").status_code) == ([], 200)
    assert "ann@" not in log.read_text()
    assert_kept(db, answered)


@pytest.fixture
def small_disk():
    """A real file system of 24 MB, with the means to fill it and to make room again."""
    with TemporaryDirectory() as name:
        mount = ["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", name]
        if os.geteuid() or subprocess.run(mount, capture_output=True).returncode:
            pytest.skip("mounting a small file system needs root")
        ballast = Path(name, "ballast")
        yield (
            Path(name),
            lambda _: ballast.write_bytes(bytes(shutil.disk_usage(name).free - 40_000)),
            lambda _: ballast.unlink(),
        )
        subprocess.run(["umount", "--lazy", name], check=True)


def test_a_full_disk_under_sqlite(small_disk, tmp_path):
    folder, fill, empty = small_disk
    survive_a_full_disk(folder / "trial.db", tmp_path / "log", fill, empty)


def test_a_full_disk_under_postgresql(small_disk, postgresql, tmp_path):
    folder, fill, empty = small_disk
    name, place = postgresql.rpartition("/")[2], folder / "tables"
    place.mkdir()
    with psycopg.connect(os.environ["BHTPR_TEST_POSTGRES"], autocommit=True) as server:
        os.chown(place, os.stat(server.execute("SHOW data_directory").fetchone()[0]).st_uid, -1)  # noqa: PTH116
        server.execute(f"CREATE TABLESPACE {name} LOCATION '{place}'")
        try:
            server.execute(f"ALTER DATABASE {name} SET TABLESPACE {name}")
            survive_a_full_disk(postgresql, tmp_path / "log", fill, empty)
        finally:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")
            server.execute(f"DROP TABLESPACE {name}")


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="limiting another process's files needs Linux")
def test_files_that_may_grow_no_further(tmp_path):
    def limit(size):
        return lambda server: resource.prlimit(
            server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY)
        )

    survive_a_full_disk(
        tmp_path / "trial.db", tmp_path / "log", limit(300_000), limit(resource.RLIM_INFINITY)
    )
