"""The decision service against a bare endpoint, and a trial with a million decisions against a new one.

    python -m benchmarks.service [DECISIONS]

It measures PostgreSQL too if BHTPR_TEST_POSTGRES names a server. Logging and replaying the million
decisions takes a few minutes. Memory is read from /proc, so this needs Linux.
"""

import asyncio
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

import numpy as np

from bhtpr import Trial
from bhtpr.trial.messages import DecisionRequest, OutcomeRequest
from tests.trial.cohort import HOME, context_of, make_study, outcome_of, previous_table
from tests.trial.server import KEY, Server, empty_database

PARTICIPANTS = 2000
ROUNDS, SECONDS = 5, 0.6
# Each request is for a new decision point, later than any that was logged beforehand.
REQUESTS = count(10**7)


async def _client(port: int, going: Callable[[], bool], pause: float, latencies: list[float]) -> None:
    """HTTP by hand, because an ordinary client would take more of the machine than the server does."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    while going():
        point, person = divmod(next(REQUESTS), PARTICIPANTS)
        body = json.dumps({"participant": f"p{person}", "time": point, "context": HOME, "available": True})
        started = time.perf_counter()
        writer.write(
            f"POST /v1/decisions HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {KEY}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        head = await reader.readuntil(b"\r\n\r\n")
        reply = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
        assert head.startswith(b"HTTP/1.1 200"), reply
        latencies.append(time.perf_counter() - started)
        if pause:
            await asyncio.sleep(pause)
    writer.close()


def load(server: Server, clients: int, going: Callable[[], bool], pause: float = 0) -> list[float]:
    async def run() -> None:
        await asyncio.gather(*(_client(server.port, going, pause, latencies) for _ in range(clients)))

    latencies: list[float] = []
    asyncio.run(run())
    return latencies


def for_seconds(seconds: float) -> Callable[[], bool]:
    deadline = time.perf_counter() + seconds
    return lambda: time.perf_counter() < deadline


def rate(server: Server, clients: int) -> float:
    return len(load(server, clients, for_seconds(SECONDS))) / SECONDS


def peak_megabytes(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e6


@contextmanager
def new_trial(db: str, log: Path, decisions: int = 0) -> Iterator[Server]:
    rng = np.random.default_rng(0)
    with Trial.create(make_study(), previous_table(), db=db, keep_schedule=False) as trial:
        for point in range(decisions // PARTICIPANTS):
            asked = [
                DecisionRequest(participant=f"p{person}", time=point, context=context_of(rng))
                for person in range(PARTICIPANTS)
            ]
            trial.answer(
                [
                    OutcomeRequest(
                        participant=ask.participant,
                        time=point,
                        reward=outcome_of(rng, ask.context, got.action),
                    )
                    for ask, got in zip(asked, trial.answer(asked), strict=True)
                ]
            )
    with Server(db, log) as server:
        server.http.post("/v1/updates").raise_for_status()
        load(server, 16, for_seconds(1))
        yield server


def throughput(name: str, ours: str, bare: str, log: Path) -> None:
    command = [sys.executable, "-m", "benchmarks.service_peer"]
    with (
        new_trial(ours, log) as service,
        Server(bare, log, command=[*command, "inline"]) as inline,
        Server(bare, log, command=[*command, "threads"]) as threads,
    ):
        for clients in (1, 16):
            rounds = [[rate(server, clients) for server in (service, inline, threads)] for _ in range(ROUNDS)]
            mine, *theirs = map(median, zip(*rounds, strict=True))
            print(
                f"{name}, {clients:2} client(s): {mine:,.0f} decisions/s, {mine / max(theirs):.0%} of the "
                f"faster bare endpoint (async def {theirs[0]:,.0f}/s, def {theirs[1]:,.0f}/s)"
            )


def growth(folder: Path, decisions: int) -> None:
    log, db = folder / "log", str(folder / "large.db")
    with new_trial(db, log, decisions) as large, new_trial(str(folder / "small.db"), log) as small:
        times: dict[Server, list[float]] = {large: [], small: []}
        for _ in range(3 * ROUNDS):
            for server, latencies in times.items():
                latencies += load(server, 1, for_seconds(SECONDS))
        for label, index in (("median", 49), ("99th percentile", 98)):
            old, new = (1000 * quantiles(latencies, n=100)[index] for latencies in times.values())
            print(f"{label} latency, {decisions:,} logged: {old:.2f} ms, {old / new:.2f}x a new trial's")
        for verb, path in (("POST", "/v1/updates"), ("GET", "/v1/status"), ("GET", "/report")):
            large.http.request(verb, path).raise_for_status()
        print(f"server's peak memory, after updates and reports: {peak_megabytes(large.process.pid):.0f} MB")
        for arguments in (
            ["update"],
            ["status"],
            ["export", "--out", "log.csv"],
            ["export", "--out", "log.parquet"],
            ["replay"],
        ):
            beside(large, folder, [*arguments, "--db", db])


def beside(server: Server, folder: Path, arguments: list[str]) -> None:
    """Run a command while decisions keep coming."""
    line, started, peaks = [sys.executable, "-m", "bhtpr", "trial", *arguments], time.perf_counter(), []
    with subprocess.Popen(line, cwd=folder, stdout=subprocess.DEVNULL) as command:

        def running() -> bool:
            with suppress(IndexError):
                peaks.append(peak_megabytes(command.pid))
            return command.poll() is None

        latencies = load(server, 1, running, pause=0.005)
    assert command.returncode == 0
    print(
        f"trial {' '.join(arguments[:-2])}: {time.perf_counter() - started:.1f} s, {max(peaks):.0f} MB; "
        f"meanwhile: median {1000 * median(latencies):.2f} ms, longest {1000 * max(latencies):.0f} ms"
    )


def main(decisions: int = 1_000_000) -> None:
    # Not the system's temporary folder, which may be in memory, where a commit costs nothing.
    with TemporaryDirectory(prefix=".", dir=".") as name:
        folder = Path(name).absolute()
        throughput("SQLite", str(folder / "ours.db"), str(folder / "bare.db"), folder / "log")
        if server := os.environ.get("BHTPR_TEST_POSTGRES"):
            with empty_database(server) as url:
                throughput("PostgreSQL", url, url, folder / "log")
        if decisions:
            growth(folder, decisions)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
