"""Regret on the held-out families, on fresh seeds: the tables and the plot of docs/benchmark.md."""

import json
from pathlib import Path

import numpy as np

import bhtpr
from benchmarks.regret.families import FRESH, SEEN
from benchmarks.regret.scenarios import LENGTHS, STUDIES, cases
from benchmarks.regret.tune import SETTINGS, regrets
from bhtpr.core.methods import method_from
from bhtpr.report.style import legend_below, line_style, new_figure, save_figure

PLOT = Path(__file__).parents[2] / "docs" / "images" / "regret.png"
SEED, RESAMPLES = 2, 500
# Short runs are noisier and cheaper, so they get more: (length, runs).
SHORT, LONG = (4, 32), (100, 4)
CASES = cases(SEEN | FRESH)
FAMILY = np.array([case.family for case in CASES])
STUDY = np.array([case.study for case in CASES])
AT = np.array(LENGTHS) - 1
HEADINGS = [f"{length}×" for length in LENGTHS]


def methods():
    tuned = json.loads(SETTINGS.read_text(encoding="utf-8"))
    return {
        "Mixture": bhtpr.Mixture(),
        "Mixture, no study": bhtpr.Mixture(use_prior=False),
        "BHTPR, defaults": bhtpr.BHTPR(),
        "ε-greedy, defaults": bhtpr.EpsilonGreedy(),
        "Power prior, defaults": bhtpr.PowerPrior(),
    } | {name: method_from(settings) for name, settings in tuned.items() if name != "Mixture"}


def measure(method):
    """(1 + RESAMPLES, cases, 100): scores after each length, then the same over resampled runs."""
    rng, parts = np.random.default_rng(0), []
    for length, runs in (SHORT, LONG):
        found = regrets(method, CASES, length, runs, SEED)
        uses = rng.multinomial(runs, np.full(runs, 1 / runs), (1 + RESAMPLES, len(CASES)))
        uses[0] = 1
        parts.append(np.einsum("bcr,crl->bcl", uses / runs, found))
    means = np.concatenate([parts[0], parts[1][..., SHORT[0] :]], axis=2)
    return np.stack([case.score(means[:, index]) for index, case in enumerate(CASES)], axis=1)


def geometric(values, chosen):
    return np.exp(np.log(values[:, chosen]).mean(axis=1))


def cells(ratios, intervals=False):
    low, high = np.percentile(ratios[1:], [2.5, 97.5], axis=0)
    return [f"{ratios[0, at]:.2f}" + f" ({low[at]:.2f} to {high[at]:.2f})" * intervals for at in AT]


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def print_tables(scores):
    ours, alone, paper = (scores[name] for name in ("Mixture", "Mixture, no study", "BHTPR, defaults"))
    greedy, studied = scores["ε-greedy, defaults"], STUDY != "none"
    for title, families in (("fresh", FRESH), ("seen", SEEN)):
        chosen = studied & np.isin(FAMILY, list(families))
        print_table(
            [f"{title} families: Mixture ÷", *HEADINGS],
            [
                [name, *cells(geometric(ours / other, chosen), intervals=True)]
                for name, other in scores.items()
                if name != "Mixture"
            ],
        )
    print_table(
        ["gain from", *HEADINGS],
        [["exploration: no study ÷ ε-greedy", *cells(geometric(alone / greedy, ~studied))]]
        + [
            [f"a study ÷ none: {kind}", *cells(geometric(ours / alone, kind == STUDY))]
            for kind in STUDIES[:-1]
        ],
    )
    lengths = np.arange(1, LONG[0] + 1)
    informed = np.array([case.score(case.unavoidable * case.episodes * lengths) for case in CASES])
    rows = []
    for name in SEEN | FRESH:
        mixture, known = (cells(geometric(it / paper, studied & (name == FAMILY))) for it in (ours, informed))
        rows.append([name, *(f"{ratio} ({least})" for ratio, least in zip(mixture, known, strict=True))])
    print_table(["Mixture (the true model's plan) ÷ default BHTPR", *HEADINGS], rows)
    against = ours / np.where(studied[:, None], paper, greedy)
    wrong = np.where((STUDY == "wrong")[:, None], ours / alone, 0.0)
    for title, ratios, bound in (("over twice the paper's method", against, 2), ("wrong ÷ none", wrong, 1.3)):
        over = np.flatnonzero(ratios[0][:, AT].max(axis=1) > bound)
        print_table([title, *HEADINGS], [[str(CASES[index]), *cells(ratios[:, index])] for index in over])


def plot(scores):
    shown = ("Mixture", "Mixture, no study", "BHTPR, defaults", "Power prior", "Posterior sampling")
    figure, panels = new_figure(2, 3, panel=(3.6, 2.8), sharex=True, sharey=True)
    floors = np.array([case.floor * case.episodes for case in CASES])[:, None]
    lengths = np.arange(1, LONG[0] + 1)
    for axes, study in zip(panels, STUDIES, strict=True):
        for index, name in enumerate(shown):
            curve = geometric(scores[name][:1] / floors, study == STUDY)[0]
            axes.loglog(lengths, curve, label=name, **line_style(index))
        axes.loglog(lengths, lengths, color="0.6", linewidth=0.8, label="no regret: the floor alone")
        axes.set_title(f"Study: {study}")
    for axes in panels[3:]:
        axes.set_xlabel("Length, in usual runs")
    for axes in panels[::3]:
        axes.set_ylabel("Regret so far + floor")
    legend_below(figure, columns=3)
    save_figure(figure, PLOT)


if __name__ == "__main__":
    measured = {name: measure(method) for name, method in methods().items()}
    print_tables(measured)
    plot(measured)
