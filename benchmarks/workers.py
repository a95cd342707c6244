"""Two workers against one, in wall time. It needs two idle cores."""

import tempfile
import time
from functools import partial

import bhtpr
from bhtpr import worlds

SECONDS = 1.0
REPEATS = 3


def seconds(job, runs, workers):
    began = time.perf_counter()
    job(runs=runs, workers=workers, progress=False)
    return time.perf_counter() - began


def swept(world, method, prior, **size):
    with tempfile.TemporaryDirectory() as folder:
        bhtpr.sweep(world, method, {"prior": prior}, out=folder, **size)


def cases():
    for size in (7, 20):
        grid = worlds.gridworld(size, slip=0.2)
        redrawn = partial(worlds.previous_study, grid, corrupted=worlds.grid_corruption(grid))
        name, prior = f"{size}x{size}", redrawn(0)
        yield f"simulate {name}, BHTPR", partial(bhtpr.simulate, grid, bhtpr.BHTPR(), prior)
        yield f"simulate {name}, BHTPR, prior redrawn", partial(bhtpr.simulate, grid, bhtpr.BHTPR(), redrawn)
        if size == 7:
            yield f"simulate {name}, Mixture", partial(bhtpr.simulate, grid, bhtpr.Mixture(), prior)
            yield f"sweep {name}, BHTPR", partial(swept, grid, bhtpr.BHTPR(), prior)


def main():
    print(f"Runs of 50 episodes on slippery grids, best of {REPEATS}")
    print(f"{'':42}{'runs':>6}{'1 worker':>10}{'2 workers':>11}{'ratio':>7}")
    for name, job in cases():
        seconds(job, 2, 1)  # Loads the kernels.
        runs = 2 * max(8, round(SECONDS * 8 / seconds(job, 16, 1)))
        timings = [(seconds(job, runs, 1), seconds(job, runs, 2)) for _ in range(REPEATS)]
        one, two = map(min, zip(*timings, strict=True))
        print(f"{name:42}{runs:6}{one:9.2f}s{two:10.2f}s{one / two:6.2f}x")


if __name__ == "__main__":
    main()
