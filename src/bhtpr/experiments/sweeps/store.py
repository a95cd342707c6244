"""A sweep's finished runs, in one SQLite file. A batch is stored whole or not at all."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bhtpr.core.methods import method_from
from bhtpr.errors import InputError
from bhtpr.experiments.results import Results
from bhtpr.experiments.runs import draw_prior, mean_of_units
from bhtpr.experiments.simulation import describe
from bhtpr.experiments.sweeps.batches import BatchResult
from bhtpr.experiments.sweeps.plan import SweepPlan, SweepScenario, fingerprint, study_fingerprint

if TYPE_CHECKING:
    import polars as pl

FORMAT_VERSION = 2
FILE_NAME = "runs.sqlite"
# The fingerprint of the study that a user's function drew for each run.
_STUDIES = """CREATE TABLE studies (world TEXT, prior TEXT, run INTEGER, value TEXT,
                      PRIMARY KEY (world, prior, run))"""
_SCHEMA = f"""
BEGIN;
CREATE TABLE fingerprints (what TEXT PRIMARY KEY, value TEXT);
CREATE TABLE plan (id INTEGER PRIMARY KEY, json TEXT);
CREATE TABLE optima (world TEXT PRIMARY KEY, value REAL);
CREATE TABLE runs (world TEXT, prior TEXT, method TEXT, run INTEGER, returns BLOB, steps BLOB,
                   mean_weights BLOB, PRIMARY KEY (world, prior, method, run));
CREATE TABLE weights (world TEXT, prior TEXT, method TEXT, total BLOB, PRIMARY KEY (world, prior, method));
{_STUDIES};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_RETIRED = "the Mixture of release 0.1"
_CELL = "world = ? AND prior = ? AND method = ?"


@contextmanager
def connect(folder: Path, *, writing: bool) -> Iterator[sqlite3.Connection]:
    """A writer keeps the file locked until it closes, so two sweeps cannot share a folder."""
    path = folder / FILE_NAME
    if not writing and not path.is_file():
        raise InputError(f"{folder} holds no sweep. Check the path.")
    try:
        with closing(sqlite3.connect(path, timeout=1, check_same_thread=False)) as database:
            if writing:
                database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise InputError(f"{path} has format version {version}. Upgrade bhtpr to open it.")
            if writing and version == 0:
                database.executescript(_SCHEMA)
            elif writing and version == 1:
                _upgrade(database)
            yield database
    except sqlite3.Error as error:
        if "locked" in str(error):
            raise InputError(f"A sweep is running in {folder}. Wait for it, or use another folder.") from None
        raise InputError(f"Cannot use {path}: {error}. Check the disk, or use another folder.") from error


def _upgrade(database: sqlite3.Connection) -> None:
    """Add `studies`. Give version 1's methods the newer settings, so that they resume. Its Mixture cannot."""
    stored = database.execute(
        "SELECT what, value FROM fingerprints WHERE what LIKE 'the method %'"
    ).fetchall()
    with database:
        for what, value in stored:
            settings = json.loads(value)
            current = _RETIRED if settings["kind"] == "mixture" else fingerprint(method_from(settings))
            database.execute("REPLACE INTO fingerprints VALUES (?, ?)", (what, current))
        database.execute(_STUDIES)
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


class Store:
    """The writing side."""

    def __init__(self, database: sqlite3.Connection, plan: SweepPlan) -> None:
        self._database, self._plan = database, plan

    def begin(self, fingerprints: dict[str, str], folder: Path) -> None:
        """Record the plan, unless stored runs came from other settings. It may add names and runs."""
        plan, database = self._plan, self._database
        # Settings that no run came from, such as those of a sweep that failed at once, bind nobody.
        if database.execute("SELECT 1 FROM runs").fetchone():
            for what, stored in database.execute("SELECT what, value FROM fingerprints"):
                if stored == _RETIRED and what in fingerprints:
                    raise InputError(
                        f"In {folder}, {what} is {_RETIRED}, which has been replaced. Give the new one "
                        "another name or folder. bhtpr.experiments.sweeps.SweepResults reads the old runs."
                    )
                if fingerprints.get(what, stored) != stored:
                    raise _changed(folder, what)
            (stored_runs,) = database.execute("SELECT max(run) + 1 FROM runs").fetchone()
            if stored_runs > plan.runs:
                raise InputError(
                    f"{folder} already holds {stored_runs} runs. Ask for at least that many, "
                    "or use another folder."
                )
            functions = {name: prior for name, prior in plan.priors.items() if callable(prior)}
            for scenario in replace(plan, priors=functions).scenarios():
                self._compare_draws(scenario, folder)
        outline = {
            "worlds": list(plan.worlds),
            "priors": list(plan.priors),
            "methods": {name: describe(method) for name, method in plan.methods.items()},
            "runs": plan.runs,
            "seed": plan.seed,
        }
        with database:
            database.executemany("REPLACE INTO fingerprints VALUES (?, ?)", fingerprints.items())
            database.execute("REPLACE INTO plan VALUES (0, ?)", [json.dumps(outline)])

    def _compare_draws(self, scenario: SweepScenario, folder: Path) -> None:
        """A function has no contents to compare, so it must draw again the study of every stored run."""
        key = (scenario.world_name, scenario.prior_name)
        query = (
            "SELECT DISTINCT run, value FROM runs LEFT JOIN studies USING (world, prior, run) "
            "WHERE world = ? AND prior = ? ORDER BY run"
        )
        with self._database as database:
            for run, stored in database.execute(query, key).fetchall():
                drawn = study_fingerprint(draw_prior(scenario.source, self._plan.seed, run))
                if stored is None:  # Version 1 kept only the first draws, which have been compared.
                    database.execute("INSERT INTO studies VALUES (?, ?, ?, ?)", (*key, run, drawn))
                elif stored != drawn:
                    raise _changed(folder, f"{scenario.label}, as drawn for run {run},")

    def count_finished(self) -> int:
        plan = self._plan
        cells = self._database.execute("SELECT world, prior, method, count(*) FROM runs GROUP BY 1, 2, 3")
        return sum(
            count
            for world, prior, method, count in cells
            if world in plan.worlds and prior in plan.priors and method in plan.methods
        )

    def unfinished(self, scenario: SweepScenario) -> Iterator[tuple[int, str]]:
        query = f"SELECT 1 FROM runs WHERE {_CELL} AND run = ?"
        for run in range(self._plan.runs):
            for method in self._plan.methods:
                key = (scenario.world_name, scenario.prior_name, method, run)
                if self._database.execute(query, key).fetchone() is None:
                    yield run, method

    def add(self, result: BatchResult) -> None:
        scenario = (result.world_name, result.prior_name)
        rows = [
            (*scenario, method, run, _pack(returns, "<f8"), _pack(steps, "<i8"), _pack(weights, "<f4"))
            for method, run, returns, steps, weights in result.runs
        ]
        with self._database as database:
            database.executemany("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
            database.executemany(
                "REPLACE INTO studies VALUES (?, ?, ?, ?)",
                [(*scenario, *drawn) for drawn in result.study_fingerprints.items()],
            )
            if result.optimum is not None:
                database.execute("REPLACE INTO optima VALUES (?, ?)", (result.world_name, result.optimum))
            for method, total in result.weight_totals.items():
                cell = (*scenario, method)
                if (earlier := _weight_total(database, cell)) is not None:
                    total = total + earlier
                database.execute("REPLACE INTO weights VALUES (?, ?, ?, ?)", (*cell, _pack(total, "<i8")))


class SweepResults:
    """The finished sweep in a folder. It holds no runs itself, and reads them when asked."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        with connect(self.folder, writing=False) as database:
            stored = database.execute("SELECT json FROM plan").fetchone()
        if stored is None:
            raise InputError(f"{folder} holds no sweep. Check the path.")
        self._outline = json.loads(stored[0])
        self.worlds: list[str] = self._outline["worlds"]
        self.priors: list[str] = self._outline["priors"]
        self.methods: list[str] = list(self._outline["methods"])

    def results(self, world: str, prior: str) -> Results:
        """What `simulate` gives for this world and previous study, with only the last episode's weights."""
        for what, name, names in (("world", world, self.worlds), ("prior", prior, self.priors)):
            if name not in names:
                raise InputError(f"The sweep has no {what} {name!r}. Choose from {names}.")
        with connect(self.folder, writing=False) as database:
            return self._read(database, world, prior, self.methods)

    def summary(self) -> pl.DataFrame:
        """A row for each world, previous study and method: total regret and final return, with intervals."""
        import polars as pl

        with connect(self.folder, writing=False) as database:
            return pl.DataFrame(
                {"world": world, "prior": prior} | self._read(database, world, prior, [name]).summarise(name)
                for world in self.worlds
                for prior in self.priors
                for name in self.methods
            ).fill_nan(None)

    def _read(self, database: sqlite3.Connection, world: str, prior: str, methods: list[str]) -> Results:
        runs = self._outline["runs"]
        fields: dict[str, Any] = {"returns": {}, "steps": {}, "weights": {}, "mean_weights": {}}
        for name in methods:
            cell = (world, prior, name)
            query = f"SELECT returns, steps, mean_weights FROM runs WHERE {_CELL} ORDER BY run"
            rows = database.execute(query, cell).fetchall()
            if len(rows) != runs:
                raise InputError(f"The sweep in {self.folder} is not finished. Run it again to resume.")
            returns, steps, mean_weights = zip(*rows, strict=True)
            fields["returns"][name], fields["steps"][name] = _stack(returns, "<f8"), _stack(steps, "<i8")
            if (total := _weight_total(database, cell)) is not None:
                fields["weights"][name] = mean_of_units(total, runs)
                fields["mean_weights"][name] = _stack(mean_weights, "<f4")
        (optimum,) = database.execute("SELECT value FROM optima WHERE world = ?", [world]).fetchone()
        settings = {name: self._outline["methods"][name] for name in methods}
        return Results(**fields, optimum=optimum, settings=settings, seed=self._outline["seed"])

    def _repr_html_(self) -> str:
        from bhtpr.experiments.summary_text import summary_html

        return summary_html(self.summary())

    def __repr__(self) -> str:
        return f"SweepResults({str(self.folder)!r})"


def _changed(folder: Path, what: str) -> InputError:
    return InputError(
        f"{folder} holds runs made with other settings: {what} has changed. "
        "Change it back, or use another folder."
    )


def _weight_total(database: sqlite3.Connection, cell: tuple[str, str, str]) -> np.ndarray | None:
    stored = database.execute(f"SELECT total FROM weights WHERE {_CELL}", cell).fetchone()
    return None if stored is None else _stack(stored, "<i8")


def _pack(array: np.ndarray | None, dtype: str) -> bytes | None:
    return None if array is None else array.astype(dtype, copy=False).tobytes()


def _stack(blobs: tuple[bytes, ...], dtype: str) -> np.ndarray:
    return np.frombuffer(bytearray().join(blobs), dtype).reshape(len(blobs), -1)
