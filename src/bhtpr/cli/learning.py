"""`bhtpr demo` and `bhtpr run`."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from bhtpr.cli.options import Seed, Threads
from bhtpr.cli.output import DEFAULT_FOLDER
from bhtpr.errors import InputError

app = typer.Typer()

DEFAULT_HORIZON = 200
DEMO_WORLD = "gridworld:pits=[[0,3],[2,1],[3,3],[4,0]]"
USUAL_METHODS: dict[str, dict[str, Any]] = {
    "Mixture": {"kind": "mixture"},
    "Mixture, no prior": {"kind": "mixture", "use_prior": False},
    "BHTPR": {"kind": "bhtpr"},
    "Epsilon-greedy": {"kind": "epsilon-greedy"},
    "Dirichlet prior": {"kind": "dirichlet"},
}

Out = Annotated[Path, typer.Option(help="The folder for the plots and results. Earlier ones are replaced.")]
Episodes = Annotated[int, typer.Option(help="Episodes in each run.")]
Runs = Annotated[int, typer.Option(help="Independent runs of each method.")]


@app.command()
def demo(out: Out = DEFAULT_FOLDER, runs: Runs = 40, seed: Seed = 0, workers: Threads = None) -> None:
    """Learn a gridworld with pits from a previous study that is partly wrong."""
    typer.echo("Walk across a 7x7 grid with pits. The previous study is wrong outside the lower-left 5x5.")
    run(DEMO_WORLD, previous="generated", runs=runs, seed=seed, workers=workers, out=out)


@app.command()
def run(
    world: Annotated[
        str,
        typer.Argument(
            help="gridworld, chainworld, riverswim, random, icu-sepsis, a Gymnasium id, a saved world, "
            "or a table with columns state, action, next_state, probability and reward. "
            "Options follow a colon: gridworld:size=10,slip=0.2"
        ),
    ],
    method: Annotated[
        list[str] | None,
        typer.Option(
            "--method",
            "-m",
            help="mixture, bhtpr, epsilon-greedy, dirichlet, optimal-mix, posterior-sampling, power-prior, "
            "policy-reuse, r-max or fixed. Settings follow a colon: bhtpr:epsilon=0.2,decay=0.8. Repeat to "
            "compare several.",
            show_default="those of the demo",
        ),
    ] = None,
    previous: Annotated[
        str,
        typer.Option(
            "--previous",
            "--prior",
            help="The previous study: a table with columns state, action, next_state and optionally reward; "
            "a saved prior; generated; logged; or none. Options follow a colon: generated:corrupted=0.5",
        ),
    ] = "none",
    columns: Annotated[
        str | None, typer.Option(help="The table's own column names: state=s,action=a,next_state=s2")
    ] = None,
    learn_rewards: Annotated[
        bool, typer.Option("--learn-rewards", help="Hide the rewards, so that they must be learned too.")
    ] = False,
    horizon: Annotated[
        int | None,
        typer.Option(help="The most steps in an episode.", show_default=f"the world's, or {DEFAULT_HORIZON}"),
    ] = None,
    episodes: Episodes = 50,
    runs: Runs = 20,
    seed: Seed = 0,
    workers: Threads = None,
    out: Out = DEFAULT_FOLDER,
) -> None:
    """Compare methods in a world, with a previous study from a file or generated."""
    from bhtpr.cli.learning_output import present
    from bhtpr.core.prior import Prior
    from bhtpr.experiments.recipes import RECIPES, make_method, make_world, recipe_from, spelled_kind
    from bhtpr.experiments.simulation import simulate
    from bhtpr.files.folders import writable_folder

    chosen = {text: _kind_and_options(text) for text in method or []} or USUAL_METHODS
    if not method and previous.lower() == "none":
        chosen = {name: chosen[name] for name in ("Mixture", "Epsilon-greedy")}
    methods = {name: make_method(settings) for name, settings in chosen.items()}

    study = _kind_and_options(previous)
    if spelled_kind(study["kind"]) not in RECIPES:
        if not Path(previous).is_file():
            raise InputError(f"--previous {previous} is not a file, nor one of generated, logged and none.")
        study = {"kind": "file", "path": previous}
    if columns is not None:
        if study["kind"] != "file":
            raise InputError("--columns names the columns of a table. Give the table with --previous.")
        study["columns"] = _pairs(columns)
    recipe = recipe_from(study, "--previous")

    name, options = _split(world)
    options |= {"known_rewards": False} if learn_rewards else {}
    options |= {} if horizon is None else {"horizon": horizon}
    folder = writable_folder(out)
    mdp = make_world(name, options)
    if mdp.horizon is None:
        typer.echo(f"This world has no step limit, so episodes stop at {DEFAULT_HORIZON} steps (--horizon).")
        mdp = mdp.replace(horizon=DEFAULT_HORIZON)
    source = recipe.source(mdp)
    if isinstance(source, Prior):
        rewards = "no rewards" if source.reward_means is None else "their rewards"
        typer.echo(f"The previous study has {source.counts.sum():,.10g} transitions, and {rewards}.")
    results = simulate(mdp, methods, source, episodes, runs, seed, workers)
    present(results, mdp, source is not None, recipe.wrong_states(mdp), folder)


def _kind_and_options(text: str) -> dict[str, Any]:
    kind, options = _split(text)
    return {"kind": kind} | options


def _split(text: str) -> tuple[str, dict[str, Any]]:
    """Read "name:key=value,key=value". A value is JSON if it can be, and text otherwise."""
    if ":" not in text or Path(text).is_file():
        return text, {}
    name, options = re.split(r":(?![\\/])|$", text, maxsplit=1)  # A Windows drive's colon is no separator.
    return name.strip(), {key.replace("-", "_"): _value(value) for key, value in _pairs(options).items()}


def _pairs(text: str) -> dict[str, str]:
    pairs = {}
    for pair in re.split(r",(?=\s*[\w-]+\s*=)", text) if text else []:
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals or key in pairs:
            raise InputError(f"Cannot read {text!r}. Write key=value once for each key, with commas between.")
        pairs[key] = value
    return pairs


def _value(text: str) -> Any:
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except ValueError:
        return text
