"""The folder that `bhtpr reproduce` writes."""

import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bhtpr import __version__
from bhtpr.experiments.paper.arms import Arm
from bhtpr.experiments.paper.causes import cause_of
from bhtpr.experiments.paper.figures import DIAGRAMS, FIGURES
from bhtpr.experiments.paper.readings import ALTERNATIVES, CHOSEN
from bhtpr.experiments.paper.reproduction import Outcome, Reproduction
from bhtpr.experiments.paper.search import FIRST_SEED
from bhtpr.experiments.paper.verdicts import FAILS, FINAL_EPISODES, HOLDS, MARGINS, UNCLEAR, Finding
from bhtpr.files.archive import replacing
from bhtpr.files.tables import write_table
from bhtpr.report.page import write_page
from bhtpr.report.paper_diagrams import draw_worlds, worlds_table
from bhtpr.report.paper_figures import curves_table, draw_curves
from bhtpr.report.style import save_figure

PAGE = "index.html"
FORMAT_VERSION = 1

type Record = dict[str, Any]


def write_reproduction(done: Reproduction, folder: Path) -> list[Record]:
    """Write every file, and return the contents of claims.json."""
    records = [_record(outcome) for outcome in done.outcomes]
    settings = _settings(done)
    for name, contents in (("claims.json", records), ("settings.json", settings)):
        with replacing(folder / name) as draft:
            draft.write_text(json.dumps(contents, indent=1, allow_nan=False))
    figures = {number: (FIGURES[number], _write_figure(number, done, folder)) for number in done.figures}
    write_page(
        folder / PAGE,
        "paper.html",
        claims=records,
        figures=figures,
        settings=settings,
        verdict_counts=verdict_counts(records),
    )
    return records


def verdict_counts(records: list[Record]) -> str:
    count = Counter(record["verdict"] for record in records)
    return f"Claims that hold: {count[HOLDS]}; that fail: {count[FAILS]}; unclear: {count[UNCLEAR]}."


def _write_figure(number: int, done: Reproduction, folder: Path) -> Figure:
    if number == DIAGRAMS:
        figure, table = draw_worlds(), worlds_table()
    else:
        figure, table = draw_curves(FIGURES[number], done), curves_table(FIGURES[number], done)
    image = folder / f"figure-{number:02}.png"
    save_figure(figure, image)
    figure.set_layout_engine("none")  # The PDF keeps the layout just computed.
    save_figure(figure, image.with_suffix(".pdf"))
    write_table(table, image.with_suffix(".csv"))
    return figure


def _record(outcome: Outcome) -> Record:
    claim, judgement = outcome.claim, outcome.judgement
    return {
        "name": claim.name,
        "claim": claim.text,
        "figure": claim.figure,
        "section": claim.section,
        **_finding(judgement.deciding),
        "cause": cause_of(outcome),
        "depends_on_reading": outcome.depends_on_reading,
        "needs": "any check" if claim.any_one else "every check",
        "checks": [_finding(finding) for finding in judgement.findings],
        "sensitivity": {name: _finding(other.deciding) for name, other in outcome.alternatives.items()},
    }


def _finding(finding: Finding) -> Record:
    effect = finding.effect
    return {
        "verdict": finding.verdict,
        "test": str(finding.check),
        "effect": effect.mean,
        "interval": [effect.low, effect.high],
    }


def _settings(done: Reproduction) -> Record:
    return {
        "version": FORMAT_VERSION,
        "software": {"bhtpr": __version__, "numpy": np.__version__},
        "seed": done.seed,
        "first_search_seed": FIRST_SEED,
        "runs": done.runs,
        "sensitivity_runs": done.sensitivity_runs,
        "margins": MARGINS,
        "final_episodes": FINAL_EPISODES,
        "readings": {world: asdict(reading) for world, reading in CHOSEN.items()},
        "alternatives": ALTERNATIVES,
        "curves": [
            {"figure": number, "panel": panel.heading(CHOSEN), "label": label, **_arm_settings(arm)}
            for number in done.figures
            for panel in FIGURES[number].panels
            for label, arm in panel.series.items()
        ],
    }


def _arm_settings(arm: Arm) -> Record:
    setting, method = arm.job(CHOSEN)
    return {
        "world": {"name": setting.name, **dict(setting.world_options)},
        "study": dict(setting.study_options) or None,
        "method": method.model_dump(mode="json"),
        "episodes": setting.episodes,
    }
