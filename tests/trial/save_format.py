"""Save small synthetic trials in the current format, for later releases to open.

    python -m tests.trial.save_format

Run it with each release that has a new format. It needs BHTPR_TEST_POSTGRES and pg_dump. The archive holds,
for every method, kind of reward and database, the trial as SQL text and its export.
"""

import os
import sqlite3
import subprocess
import tarfile
from contextlib import closing
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from bhtpr import Trial
from bhtpr.trial.store.database import FORMAT
from tests.trial.designs import METHODS, REWARDS, Design
from tests.trial.server import empty_database

DESIGNS = [
    Design(method, reward, n_actions=2 + seed // 2 % 2, timestamps=seed % 5 == 1, seed=seed)
    for seed, (method, reward) in enumerate(product(METHODS, REWARDS))
]


def previous_of(design):
    return None if design.seed % 7 == 3 else design.previous_table()


def eventful_trial(design, db, export):
    with Trial.create(design.study(), previous_of(design), db=db, keep_schedule=False) as trial:
        design.run(trial, range(6))
        if design.seed % 2:
            trial.erase("person-3")
        trial.pause(fallback=True)
        design.run(trial, range(6, 8), people=3)
        trial.resume()
        design.run(trial, range(8, 14), people=3)
        trial.withdraw("person-1")
        design.run(trial, range(14, 20), people=3)
        trial.export(export)


def sqlite_text(path):
    with closing(sqlite3.connect(path)) as connection:
        return "\n".join(connection.iterdump())


def postgresql_text(url):
    line = ["pg_dump", "--inserts", "--no-owner", "--no-privileges", url]
    lines = subprocess.run(line, check=True, capture_output=True, text=True).stdout.splitlines()
    return "\n".join(line for line in lines if line and not line.startswith(("--", "\\")))


def main():
    with TemporaryDirectory() as name:
        folder = Path(name)
        for design in DESIGNS:
            stem = folder / f"{design.method}-{design.reward}"
            eventful_trial(design, f"{stem}.db", f"{stem}.sqlite.csv")
            Path(f"{stem}.sqlite.sql").write_text(sqlite_text(f"{stem}.db"))
            with empty_database(os.environ["BHTPR_TEST_POSTGRES"]) as url:
                eventful_trial(design, url, f"{stem}.postgresql.csv")
                Path(f"{stem}.postgresql.sql").write_text(postgresql_text(url))
        with tarfile.open(Path(__file__).with_name(f"format_{FORMAT}.tar.xz"), "w:xz") as archive:
            for path in sorted([*folder.glob("*.sql"), *folder.glob("*.csv")]):
                archive.add(path, path.name)


if __name__ == "__main__":
    main()
