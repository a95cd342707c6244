"""`bhtpr serve` in a process of its own, as it is deployed."""

import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress

import httpx
import psycopg
from sqlalchemy import make_url

KEY, MONITOR_KEY = "key-for-the-app", "key-for-monitoring"


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.02)


@contextmanager
def empty_database(server, options=""):
    """The URL of a new database on a PostgreSQL server."""
    name = f"bhtpr_test_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} {options}")
        try:
            yield make_url(server).set(database=name).render_as_string(hide_password=False)
        finally:
            connection.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


class Server:
    def __init__(self, db, log, *arguments, command=(sys.executable, "-m", "bhtpr", "serve")):
        self.port, self.log = free_port(), log
        self.url = f"http://127.0.0.1:{self.port}"
        line = [*command, "--port", str(self.port), *arguments]
        env = os.environ | {"BHTPR_DB": str(db), "BHTPR_API_KEY": KEY, "BHTPR_MONITOR_KEY": MONITOR_KEY}
        with log.open("a") as file:
            self.process = subprocess.Popen(line, env=env, stdout=file, stderr=file, start_new_session=True)
        self.http = self.client(KEY)

    def client(self, key=None):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)

    def is_up(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(httpx.TransportError):
            return self.http.get("/health").status_code == 200
        return False

    def decide(self, participant, time, context, **fields):
        body = {"participant": participant, "time": time, "context": context, **fields}
        return self.http.post("/v1/decisions", json=body)

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def __enter__(self):
        try:
            wait_until(self.is_up)
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        self.http.close()
