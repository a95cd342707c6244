"""What `demo` and `run` print and write."""

from pathlib import Path

import numpy as np
from rich.console import Console

from bhtpr.cli.result_tables import print_summary
from bhtpr.core.mdp import MDP
from bhtpr.experiments.results import Results
from bhtpr.files.tables import write_table


def present(results: Results, world: MDP, has_prior: bool, wrong: np.ndarray | None, folder: Path) -> None:
    summary = results.summary()
    results.save(folder / "results.npz")
    write_table(summary, folder / "summary.csv")
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(
        f"Runs: {results.runs:,}. Episodes in each: {results.episodes:,}. "
        f"Best possible mean return: {results.optimum:.4g}."
    )
    print_summary(summary)

    # The table need not wait for Matplotlib.
    from bhtpr.report.curves import learning_curves
    from bhtpr.report.maps import trust_maps
    from bhtpr.report.style import save_figure

    written = ["learning-curves.png", "summary.csv", "results.npz"]
    save_figure(learning_curves(results), folder / written[0])
    if has_prior and results.weights:
        written.insert(1, "trust-map.png")
        save_figure(trust_maps(results.weights, world, wrong), folder / written[1])
    else:  # An earlier run's map would pass for this one's.
        (folder / "trust-map.png").unlink(missing_ok=True)
    console.print(f"Wrote to {folder}: {', '.join(written)}", soft_wrap=True)
