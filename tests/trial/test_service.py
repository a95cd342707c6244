import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import polars as pl
import pytest

from bhtpr import Study, Trial
from bhtpr.trial.service.app import create_app
from bhtpr.trial.service.keys import Keys
from tests.trial.cohort import HOME, context_of, make_study, outcome_of, previous_table, study_text
from tests.trial.conftest import only
from tests.trial.server import KEY, MONITOR_KEY, Server, wait_until

SECRET = "ann@example.org"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    text = study_text().replace("Walking prompts", "<script>window.ran = 1</script> $walk$")
    Trial.create(Study.from_text(text), previous_table(), db=folder / "trial.db").close()
    with Server(folder / "trial.db", folder / "log") as running:
        yield running
    log = running.log.read_text()
    assert not any(word in log for word in (SECRET, KEY, MONITOR_KEY, "Traceback", "ERROR")), log
    assert "http://127.0.0.1:" in log


def test_only_health_and_the_docs_are_open(server):
    routes = [
        (verb, path)
        for path, verbs in server.http.get("/openapi.json").json()["paths"].items()
        for verb in verbs
    ]
    assert len(routes) == 11
    for verb, path in [*routes, ("get", "/"), ("get", "/docs"), ("get", f"/{SECRET}")]:
        for key in (None, "wrong", KEY[:-1], KEY + "x"):
            with server.client(key) as client:
                assert client.request(verb, path).status_code == (
                    200 if path in ("/health", "/docs") else 401
                )
    with server.client(MONITOR_KEY) as watcher:
        opened = {path: watcher.request(verb, path).status_code for verb, path in routes}
        assert opened == dict.fromkeys(opened, 403) | dict.fromkeys(["/health", "/report", "/v1/status"], 200)
    with server.client() as browser:
        assert browser.post("/v1/pause", auth=("", KEY)).status_code == 401
        assert browser.get("/v1/status", headers={"Authorization": "Basic ="}).status_code == 401


def decision(**raw):
    fields = {"participant": json.dumps(SECRET), "time": "0", "context": json.dumps(HOME)} | raw
    return "{" + ",".join(f'"{name}": {value}' for name, value in fields.items() if value) + "}"


BAD_DECISIONS = [
    *(
        ("participant", decision(participant=v))
        for v in (None, "null", '""', '" a"', "true", "1.5", r'"a\u0000"')
    ),
    ("participant", decision(participant=json.dumps(SECRET * 99))),
    *(
        ("time", decision(time=v))
        for v in (None, "null", "0.5", "true", "NaN", "1e999", "9" * 400, f'"{SECRET}"', "[]")
    ),
    *(("available", decision(available=v)) for v in ("null", "2", '"no"', "[]")),
    ("availble", decision(availble="false")),
    ("context", decision(context="[]")),
    ("context", decision(context=json.dumps(dict.fromkeys(map(str, range(600)), 1)))),
    ("context.place", decision(context=json.dumps({"place": SECRET}))),
    *(
        ("context.steps", decision(context=f'{{"steps": {v}}}'))
        for v in ("NaN", "-Infinity", "1e300", "9" * 400, f'"{SECRET}"', "[1]", "{}", r'"\u0000"')
    ),
    *(
        ("body", text)
        for text in ("", "[]", SECRET, b"\xff\xfe", "[" * 30_000, decision(participant=r'"\ud800"'))
    ),
    ("body", decision(time="9" * 20_000)),
]


@pytest.mark.parametrize(("field", "body"), BAD_DECISIONS, ids=range(len(BAD_DECISIONS)))
def test_a_bad_decision_gets_its_field_named_and_nothing_quoted(server, field, body):
    reply = server.http.post("/v1/decisions", content=body)
    assert (reply.status_code, reply.json()["field"]) == (422, field)
    assert SECRET not in reply.text


@pytest.mark.parametrize(
    "reward", [None, "null", "NaN", "1e999", "1e300", "9" * 400, '"1"', "[]"], ids=range(8)
)
def test_a_bad_reward_is_refused(server, reward):
    reply = server.http.post("/v1/outcomes", content=decision(context=None, reward=reward))
    assert (reply.status_code, reply.json()["field"]) == (422, "reward")


def test_large_bodies_are_refused_however_they_are_sent(server):
    for body in (b" " * 100_000, (b" " * 10_000 for _ in range(20))):
        assert server.http.post("/v1/decisions", content=body).status_code == 413


def test_conflicts_withdrawal_and_the_controls(server):
    post = server.http.post
    assert server.decide(SECRET, 1, HOME).status_code == 200
    refusals = [
        server.decide(SECRET, 1, HOME | {"note": SECRET}),
        post("/v1/outcomes", json={"participant": SECRET, "time": 2, "reward": 1}),
    ]
    assert [(reply.status_code, SECRET in reply.text) for reply in refusals] == [(409, False), (404, False)]
    post("/v1/pause")
    assert server.decide(SECRET, 2, HOME).json()["probabilities"] == [1, 0]
    post("/v1/pause/fallback")
    assert server.decide(SECRET, 5, HOME).json()["probabilities"] == [0.5, 0.5]
    post("/v1/resume")
    policy = post("/v1/updates").json()["policy"]
    assert {"policy": policy, "fallback": False}.items() <= server.decide(SECRET, 3, HOME).json().items()
    post("/v1/withdrawals", json={"participant": SECRET})
    assert server.decide(SECRET, 4, HOME).json()["reason"] == "withdrawn"
    assert SECRET not in server.http.get("/v1/status").text + server.http.get("/report").text
    (listed,) = (each for each in server.http.get("/v1/participants").json() if each["id"] == SECRET)
    assert (listed["status"], listed["problems"]) == ("withdrawn", ["refused requests"])


def test_schemathesis_finds_no_server_error(new_trial, serve, tmp_path):
    trial, server = new_trial("cap = [{doses = 2, within = 5}]"), serve()
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    line = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", "--checks", checks]
    line += [
        "-H",
        f"Authorization: Bearer {KEY}",
        "--seed",
        "1",
        "-n",
        "60",
        "--phases",
        "examples,coverage,fuzzing",
    ]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert trial.status()["decisions"] > 10
    trial.update()
    assert trial.replay().ok
    trial.export(tmp_path / "log.parquet")
    assert len(pl.read_parquet(tmp_path / "log.parquet")) == trial.status()["decisions"]


def test_a_cohort_over_http_overturns_a_wrong_study_then_exports_and_replays(new_trial, serve, tmp_path):
    trial = new_trial("update_every = 100\ncap = [{doses = 5, within = 6}]", effect=-1)
    server = serve("--workers", "2")
    wait_until(lambda: server.log.read_text().count("startup complete") == 2)

    def live(person):
        rng, answers = np.random.default_rng(person), []
        for time in range(60):
            context = context_of(rng)
            answer = server.decide(f"p{person:02}", time, context, available=rng.random() > 0.1).json()
            outcome = {"participant": f"p{person:02}", "time": time}
            outcome["reward"] = outcome_of(rng, context, answer["action"])
            server.http.post("/v1/outcomes", json=outcome).raise_for_status()
            answers.append(
                (*outcome.values(), answer["action"], answer["probabilities"][1], answer["policy"])
            )
        return answers

    def chances():
        return np.array([state["probabilities"][1] for state in trial.status()["states"]])

    assert ((chances() > 0.5) == [False, False, True, True]).all()
    with ThreadPoolExecutor(8) as pool:
        answers = [answer for answers in pool.map(live, range(16)) for answer in answers]
        twins = list(pool.map(lambda _: server.decide("twin", 0, HOME).json(), range(24)))
    assert twins == twins[:1] * 24
    wait_until(lambda: trial.status()["policy"] > 0)
    trial.update()
    assert np.abs(chances() - [0.8, 0.8, 0.2, 0.2]).max() < 0.1
    trial.export(tmp_path / "log.csv")
    exported = pl.read_csv(tmp_path / "log.csv")
    assert exported["participant", "time", "reward", "action", "probability", "policy"][:-1].rows() == answers
    replay = trial.replay()
    assert (replay.ok, replay.decisions) == (True, len(answers) + 1)


@only("sqlite")
def test_an_unexpected_fault_is_logged_without_its_message(new_trial, monkeypatch, caplog):
    trial = new_trial(make_study())
    monkeypatch.setattr(trial._seed, "draw", lambda participant, time: {}[participant])
    app = create_app(trial, Keys(KEY))

    async def statuses():
        options = {"base_url": "http://trial", "headers": {"Authorization": f"Bearer {KEY}"}}
        async with (
            app.router.lifespan_context(app),
            httpx.AsyncClient(transport=httpx.ASGITransport(app), **options) as client,
        ):
            return await client.post("/v1/decisions", content=decision()), await client.get("/health")

    reply, health = asyncio.run(statuses())
    assert (reply.status_code, health.status_code) == (500, 503)
    assert "KeyError at" in caplog.text
    assert SECRET not in caplog.text + reply.text
