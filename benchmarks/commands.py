"""Every command and method at the usual size and ten times it, through Python, the command line and HTTP.

    python -m benchmarks.commands [NAME ...]

Python and the command line are in processor time, and only the command line's includes start-up. HTTP is by
the clock, to a server on this machine. With names, it times only the jobs that start with one.
"""

import itertools
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import numpy as np

import bhtpr
from bhtpr import worlds
from bhtpr.core.methods import METHODS
from bhtpr.study.example import PILOT_EFFECTS, walking_study, write_example
from bhtpr.trial.messages import DecisionRequest, OutcomeRequest
from tests.trial.designs import METHODS as TRIAL_METHODS
from tests.trial.server import Server

SIZES, POINTS = (40, 400), 84
STUDY, HOME = "walks/study.toml", {"slot": "morning", "minutes_before": 12}
SWEEP = "[worlds.gridworld]\nvary.slip = [0.0, 0.2]\n[priors.generated]\n[methods.mixture]\n[methods.bhtpr]\n"


class Job(NamedTuple):
    name: str
    command: str | None = None  # {n} is the size
    python: Callable | None = None  # of the size, or for a job on a trial, of that
    http: tuple | None = None  # the verb, the path and any body


def rehearsal(size, **options):
    return bhtpr.rehearse(STUDY, "old.csv", participants=size, runs=2, sizes=[], workers=1, **options)


def cohort(size, method):
    """A whole trial in memory, with an update each day, then an amendment, its status and its export."""
    study, rng = bhtpr.Study.load(STUDY).changed("", policy={"method": method}), np.random.default_rng(0)
    played, people = bhtpr.Cohort(study, "old.csv"), np.arange(size)
    for point in range(POINTS):
        played.decide(people, point, HOME | {"minutes_before": rng.integers(30, size=size)})
        played.record_outcomes(people, point, rng.gamma(4, 4, size))
        if point % 2:
            played.update()
    played.amend(bounds=(0.1, 0.9))
    return played.status(), played.export()


REHEARSE = f"rehearse {STUDY} old.csv --participants {{n}} --runs 2 --sizes {{n}} --workers 1"
JOBS = [
    Job("--help", "--help"),
    Job("demo", "demo --runs {n}"),
    Job("run", "run FrozenLake-v1 --previous logged --runs {n}"),
    Job("sweep", "sweep sweep.toml --runs {n}"),
    Job("init", "init old.csv"),
    Job("inspect", f"inspect {STUDY} old.csv", lambda _: bhtpr.inspect(STUDY, "old.csv")),
    Job("inspect --json --policy", f"inspect {STUDY} old.csv --json --policy"),
    Job("compare", f"compare {STUDY} old.csv new.csv", lambda _: bhtpr.compare(STUDY, "old.csv", "new.csv")),
    Job("sample-size", "sample-size --effect 0.1 --decisions {n}0", lambda n: bhtpr.sample_size(0.1, 10 * n)),
    Job(
        "sample-size --risk-ratio",
        "sample-size --risk-ratio 1.2 --baseline-rate 0.3 --decisions {n}0",
        lambda n: bhtpr.sample_size(decisions=10 * n, risk_ratio=1.2, baseline_rate=0.3),
    ),
    Job("rehearse", REHEARSE, rehearsal),
    Job("rehearse --effect --previous", f"{REHEARSE} --effect 0.1sd --previous new.csv"),
    Job("rehearse --all-updates", f"{REHEARSE} --all-updates", lambda n: rehearsal(n, all_updates=True)),
    Job(
        "mock-trial",
        f"mock-trial {STUDY} old.csv --participants {{n}} --out other.csv",
        lambda n: bhtpr.mock_trial(STUDY, "old.csv", participants=n),
    ),
    Job(
        "analyse, a table",
        f"analyse {STUDY} old.csv --workers 1",
        lambda _: bhtpr.analyse(STUDY, "old.csv", workers=1).to_dict(),
    ),
    Job(
        "analyse, a trial",
        "analyse --db command.db --reruns 9 --workers 1",
        lambda _: bhtpr.analyse(db="python.db", reruns=9, workers=1).to_dict(),
    ),
    *(Job(f"Cohort, {each}", python=lambda n, each=each: cohort(n, each)) for each in TRIAL_METHODS),
    Job(
        "trial create",
        f"trial create {STUDY} --previous old.csv --previous new.csv --db one.db",
        lambda _: bhtpr.Trial.create(STUDY, ["old.csv", "new.csv"], db="two.db").close(),
    ),
]
ASKED = {"participant": "p0", "time": POINTS}
# In this order, on a copy of one trial for each way in.
TRIAL_JOBS = [
    Job(
        "decide",
        None,
        lambda t: t.decide(**ASKED, context=HOME),
        ("POST", "/v1/decisions", ASKED | {"context": HOME}),
    ),
    Job(
        "outcome",
        None,
        lambda t: t.record_outcome(**ASKED, reward=9),
        ("POST", "/v1/outcomes", ASKED | {"reward": 9}),
    ),
    Job("status", "status", lambda t: t.status(), ("GET", "/v1/status")),
    Job("participants", "participants", lambda t: t.participants(), ("GET", "/v1/participants")),
    Job("update", "update", lambda t: t.update(), ("POST", "/v1/updates")),
    Job("report", "report", lambda t: t.report(), ("GET", "/report")),
    Job("amend --bounds", "amend --bounds 0.1 0.9", lambda t: t.amend(bounds=(0.1, 0.9))),
    Job("amend --method", "amend --method bhtpr", lambda t: t.amend(method="bhtpr")),
    Job(
        "pause --fallback",
        "pause --fallback",
        lambda t: t.pause(fallback=True),
        ("POST", "/v1/pause/fallback"),
    ),
    Job(
        "withdraw",
        "withdraw p1",
        lambda t: t.withdraw("p1"),
        ("POST", "/v1/withdrawals", {"participant": "p1"}),
    ),
    Job("replay", "replay", lambda t: t.replay()),
    Job("export", "export --out log.csv", lambda t: t.export("log.csv")),
    Job("backup", "backup --out copy.db", lambda t: t.back_up("other-copy.db")),
    Job("erase", "erase p2 --yes", lambda t: t.erase("p2")),
]


def prepare(people):
    """Two studies of that many people, and a trial in which each has had 84 decisions."""
    write_example("walks")
    Path("sweep.toml").write_text(SWEEP)
    for seed, name in enumerate(("old.csv", "new.csv"), start=10):
        walking_study(people, PILOT_EFFECTS, seed).write_csv(name)
    rng = np.random.default_rng(0)
    with bhtpr.Trial.create(STUDY, "old.csv", db="python.db", keep_schedule=False) as trial:
        for point in range(POINTS):
            context = {"slot": ("morning", "evening")[point % 2], "minutes_before": int(rng.integers(30))}
            who = [{"participant": f"p{person}", "time": point} for person in range(people)]
            trial.answer([DecisionRequest(**one, context=context) for one in who])
            trial.answer([OutcomeRequest(**one, reward=rng.gamma(4, 4)) for one in who])
            trial.update()
    for name in ("command.db", "http.db"):
        shutil.copy("python.db", name)


def seconds(clock, call, *arguments):
    started = clock()
    call(*arguments)
    return clock() - started


def children_time():
    return sum(os.times()[2:4])


def command_seconds(line):
    arguments = [sys.executable, "-m", "bhtpr", *shlex.split(line)]
    return seconds(children_time, lambda: subprocess.run(arguments, check=True, capture_output=True))


def request(server, verb, path, body=None):
    server.http.request(verb, path, json=body).raise_for_status()


def timings(size, names, commands=True):
    """For each job: the seconds from Python, the command line and HTTP, or None where there is no way."""
    found, chosen = {}, tuple(names) or ""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        prepare(size)
        for name, command, python, _ in JOBS:
            if name.startswith(chosen):
                found[name] = (
                    python and seconds(time.process_time, python, size),
                    command_seconds(command.format(n=size)) if command and commands else None,
                    None,
                )
        with bhtpr.Trial("python.db", keep_schedule=False) as trial, Server("http.db", Path("log")) as server:
            trial.start()
            for name, command, python, http in TRIAL_JOBS:
                if f"trial {name}".startswith(chosen):
                    found[f"trial {name}"] = (
                        seconds(time.process_time, python, trial),
                        command_seconds(f"trial {command} --db command.db") if command and commands else None,
                        http and seconds(time.perf_counter, request, server, *http),
                    )
    return found


def steps_per_second(method, size):
    world = worlds.gridworld(size, slip=0.2)
    prior = worlds.logged_study(world, episodes=20)
    bhtpr.simulate(world, method, prior, episodes=1, runs=1)
    started, steps, seed = time.perf_counter(), 0, 0
    while (seconds := time.perf_counter() - started) < 0.5:
        seed += 1
        results = bhtpr.simulate(world, method, prior, runs=4, seed=seed, workers=1, progress=False)
        steps += results.steps[method.kind].sum()
    return steps / seconds


def main(names=()):
    # These compile the kernels, and make this process's imports.
    timings(8, names, commands=False)
    if not names:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            for job in JOBS[1:3]:
                command_seconds(job.command.format(n=2))
    usual, large = (timings(size, names) for size in SIZES)
    print(f"Seconds for {SIZES[0]} and {SIZES[1]} runs or participants")
    print(f"{'':32}{'Python':>18}{'command':>18}{'HTTP':>18}")
    for name in usual:
        cells = itertools.chain(*zip(usual[name], large[name], strict=True))
        print(f"  {name:30}" + "".join(" " * 9 if each is None else f"{each:9.3f}" for each in cells))
    if names:
        return
    print("steps per second on one core, in grids of 49 and 484 states with a logged previous study")
    for kind, build in METHODS.items():
        print(f"  {kind:20}" + "".join(f"{steps_per_second(build(), size):12,.0f}" for size in (7, 22)))


if __name__ == "__main__":
    main(sys.argv[1:])
