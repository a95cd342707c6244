"""What `demo` and `run` print and write."""

from pathlib import Path

import numpy as np
import typer

from bhtpr.core.mdp import MDP
from bhtpr.experiments.results import Results
from bhtpr.files.tables import write_table


def present(results: Results, world: MDP, has_prior: bool, wrong: np.ndarray | None, folder: Path) -> None:
    results.save(folder / "results.npz")
    write_table(results.summary(), folder / "summary.csv")
    typer.echo(str(results))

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
    typer.echo(f"Wrote to {folder}: {', '.join(written)}")
