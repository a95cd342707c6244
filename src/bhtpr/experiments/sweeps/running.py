"""Running a sweep to its end, from wherever it last stopped."""

from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from bhtpr.core.mdp import MDP
from bhtpr.core.methods import Method
from bhtpr.errors import InputError
from bhtpr.experiments.sweeps.batches import Batcher, BatchResult
from bhtpr.experiments.sweeps.cluster import connected, run_on_cluster
from bhtpr.experiments.sweeps.file import read_plan
from bhtpr.experiments.sweeps.plan import SweepPrior, checked_plan
from bhtpr.experiments.sweeps.store import Store, SweepResults, connect
from bhtpr.experiments.threads import count_workers, progress_bar, run_on_threads
from bhtpr.files.folders import writable_folder


def sweep(
    worlds: Mapping[str, MDP] | MDP | str | Path,
    methods: Mapping[str, Method] | Method | None = None,
    priors: Mapping[str, SweepPrior] | None = None,
    *,
    out: str | Path = "bhtpr-sweep",
    episodes: int | None = None,
    runs: int | None = None,
    seed: int | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    progress: bool = True,
) -> SweepResults:
    """Simulate every method in every world with every previous study, storing the runs in the folder `out`.

    Give dictionaries by name, or the path of a sweep file alone. A previous study is None, a Prior, or a
    function `(world, rng) -> Prior` that is drawn for each run. `episodes`, `runs` and `seed` default to
    the file's, or else to 50, 200 and 0. Runs go on `workers` threads, or on Dask if `scheduler` is an
    address, a cluster or a client; the results are the same. Calling again resumes.
    """
    given = {"episodes": episodes, "runs": runs, "seed": seed}
    size = {name: value for name, value in given.items() if value is not None}
    if not isinstance(worlds, str | Path):
        plan = checked_plan(worlds, methods, priors, **size)
    elif methods is None and priors is None:
        plan = read_plan(Path(worlds), size)
    else:
        raise InputError("A sweep file names its own methods and priors. Give the file, or dictionaries.")
    if scheduler is not None and workers is not None:
        raise InputError("workers counts local threads, and a scheduler has its own. Give only one of them.")
    threads = count_workers(workers)
    fingerprints = plan.fingerprints()
    folder = writable_folder(out)
    total = len(plan.worlds) * len(plan.priors) * len(plan.methods) * plan.runs

    with connect(folder, writing=True) as database:
        store = Store(database, plan)
        store.begin(fingerprints, folder)
        batches = Batcher(plan, store.unfinished)

        def collect(result: BatchResult) -> None:
            store.add(result)
            batches.resize(result)
            advance(len(result.runs))

        with (
            nullcontext() if scheduler is None else connected(scheduler) as client,
            progress_bar("Sweeping", total, progress, store.count_finished()) as advance,
        ):
            if client is None:
                jobs = (partial(batch.play, scenario) for scenario, batch in batches)
                run_on_threads(jobs, threads, collect)
            else:
                run_on_cluster(client, batches, collect)
    return SweepResults(folder)
