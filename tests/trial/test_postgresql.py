"""PostgreSQL as it is really deployed: shared, pooled, and across a network that can fail."""

import os
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg
import pytest
from sqlalchemy import make_url

from bhtpr import InputError, Trial
from bhtpr.trial import ledger
from bhtpr.trial.errors import StorageError
from bhtpr.trial.store import timed_connection
from tests.trial.cohort import HOME, make_study, run_cohort
from tests.trial.conftest import only
from tests.trial.save_format import DESIGNS
from tests.trial.server import empty_database, free_port, wait_until
from tests.trial.test_migration import load
from tests.trial.test_store import files_of

pytestmark = only("postgresql")
LEAVER = "leaver@example.org"


def changed(url, **parts):
    return make_url(url).set(**parts).render_as_string(hide_password=False)


@pytest.fixture
def trial(new_trial):
    trial = new_trial()
    for time in range(20):
        trial.decide(LEAVER, time, HOME | {"diary": LEAVER})
    return trial


def test_an_erasure_that_an_open_snapshot_defeats_says_so(trial, db, sql):
    with psycopg.connect(db) as other:
        other.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        with pytest.raises(StorageError, match=rf"process {other.info.backend_pid}.* remain on disk"):
            trial.erase(LEAVER)
        assert LEAVER.encode() in files_of(db, sql)
    assert any("write-ahead log" in place for place in trial.erase(LEAVER))
    assert LEAVER.encode() not in files_of(db, sql)


def test_an_erasure_by_a_role_that_does_not_own_the_tables_says_so(trial, db, sql):
    role = make_url(db).database
    sql(f"CREATE ROLE {role} LOGIN PASSWORD 'pw'; GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}")
    try:
        with Trial(changed(db, username=role, password="pw")) as guest:
            assert guest.decide("p1", 0, HOME) == trial.decide("p1", 0, HOME)
            with pytest.raises(StorageError, match=r"(owner|permission).* remain on disk"):
                guest.erase(LEAVER)
    finally:
        sql(f"DROP OWNED BY {role}; DROP ROLE {role}")


def samples(sql):
    sql("CHECKPOINT")
    return sql("SELECT pg_read_binary_file(pg_relation_filepath('pg_statistic'))")[0][0]


def test_analyze_keeps_no_samples(trial, sql):
    sql("ANALYZE")
    trial.erase(LEAVER)
    assert LEAVER.encode() not in samples(sql)


def test_samples_from_format_1_go_too(db, sql):
    load(DESIGNS[0], db)
    sql("ANALYZE")
    assert b"person-2" in samples(sql)
    with Trial(db) as trial:
        trial.erase("person-2")
        assert trial.replay().ok
    assert b"person-2" not in samples(sql) + files_of(db, sql)


def test_a_database_that_cannot_hold_every_id_is_refused(db):
    with empty_database(db, "ENCODING LATIN1 LOCALE 'C' TEMPLATE template0") as url:
        with pytest.raises(InputError, match="encoding LATIN1"):
            Trial.create(make_study(), db=url)
        with pytest.raises(InputError, match="holds no trial"):
            Trial(url)


class Relay(ExitStack):
    """Passes bytes to the test's server. A connection that is silenced stays open, and passes nothing."""

    def __init__(self, url):
        super().__init__()
        self.listener, self.silence_at = self.enter_context(socket.create_server(("127.0.0.1", 0))), None
        self.url, self.open, self.silent = changed(url, port=self.listener.getsockname()[1]), [], set()
        threading.Thread(target=self._accept, args=[make_url(url)], daemon=True).start()

    def _accept(self, server):
        with suppress(OSError):
            while True:
                client = self.enter_context(self.listener.accept()[0])
                pair = client, self.enter_context(socket.create_connection((server.host, server.port)))
                self.open.append(client)
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=self._pass, args=[client, *ends], daemon=True).start()

    def _pass(self, client, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if self.silence_at and self.silence_at in data:
                    self.silence_at = self.silent.add(client)
                if client not in self.silent:
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)


def test_connections_that_fall_silent_are_replaced(trial, db, monkeypatch):
    with Relay(db) as relay, Trial(relay.url, keep_schedule=False) as far:
        far.decide("p1", 0, HOME)
        far.decide("p1", 1, HOME)
        monkeypatch.setattr(timed_connection, "QUICK_SECONDS", 1.5)
        relay.silent.update(relay.open)
        assert far.decide("p1", 2, HOME) == trial.decide("p1", 2, HOME)
        far.check_health()


def test_health_fails_while_decisions_are_held_up(trial, db, monkeypatch):
    monkeypatch.setattr(ledger, "HEALTH_SECONDS", 0.2)
    with Relay(db) as relay, Trial(relay.url, keep_schedule=False) as far, ThreadPoolExecutor() as pool:
        far.decide("p1", 0, HOME)
        trial.decide("p1", 1, HOME)
        far._database._writing.connection.driver_connection.patience = 4
        relay.silence_at = b"pg_advisory_xact_lock"
        held_up = pool.submit(far.decide, "p1", 2, HOME)
        wait_until(lambda: relay.silent)
        with pytest.raises(StorageError, match="waiting"):
            far.check_health()
        # It gives up, and tries once more on a new connection.
        assert held_up.result(60) == trial.decide("p1", 2, HOME)


@pytest.fixture
def pooled(db):
    """The same database through PgBouncer, which gives each transaction another server connection."""
    if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("pgbouncer is not on the PATH; .ci/run installs it")
    url, port = make_url(db), free_port()
    settings = f"""
        [databases]
        * = host={url.host} port={url.port} user={url.username} password={url.password}
        [pgbouncer]
        listen_addr = 127.0.0.1
        listen_port = {port}
        unix_socket_dir =
        auth_type = any
        pool_mode = transaction
        server_round_robin = 1
        server_reset_query_always = 1
    """
    with TemporaryDirectory() as name:
        (path := Path(name, "pgbouncer.ini")).write_text("\n".join(map(str.strip, settings.splitlines())))
        path.parent.chmod(0o755)
        user = "nobody" if os.geteuid() == 0 else None
        with subprocess.Popen([program, path], user=user, stderr=subprocess.DEVNULL) as bouncer:
            try:
                with socket.socket() as probe:
                    wait_until(lambda: probe.connect_ex(("127.0.0.1", port)) == 0, 30)
                yield changed(db, port=port)
            finally:
                bouncer.kill()


def test_a_whole_trial_runs_through_pgbouncer_in_transaction_mode(pooled, tmp_path):
    with Trial.create(make_study(), db=pooled, keep_schedule=False) as first, Trial(pooled) as second:
        answers = run_cohort(first, points=range(10)) | run_cohort(second, points=range(10, 20))
        first.export(tmp_path / "log.csv")
        assert first.replay().decisions == len(answers)
        second.erase("person-1")
        assert first.replay().ok
