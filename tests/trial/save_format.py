"""Save a small synthetic trial as SQL text: run `python -m tests.trial.save_format` for each new format."""

import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from bhtpr import Trial, __version__
from bhtpr.trial.store.database import FORMAT
from tests.trial.cohort import make_study, previous_table, run_cohort


def main():
    study, previous = make_study("cap = [{doses = 2, within = 4}]"), previous_table(people=4, points=15)
    with TemporaryDirectory() as folder:
        with Trial.create(study, previous, db=Path(folder, "trial.db"), keep_schedule=False) as trial:
            run_cohort(trial, 4, range(5))
            trial.erase("person-3")
            trial.pause()
            run_cohort(trial, 3, range(5, 7), seed=1)
            trial.resume()
            run_cohort(trial, 3, range(7, 12), seed=2)
            trial.withdraw("person-1")
            run_cohort(trial, 3, range(12, 17), seed=3)
        with closing(sqlite3.connect(Path(folder, "trial.db"))) as connection:
            lines = [
                f"-- Synthetic data, saved by bhtpr {__version__} with save_format.py.",
                *connection.iterdump(),
            ]
    Path(__file__).with_name(f"format_{FORMAT}.sql").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
