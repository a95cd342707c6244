"""Every method in every world with every previous study: resumable, on threads or on a Dask cluster."""

from bhtpr.experiments.sweeps.plan import vary
from bhtpr.experiments.sweeps.running import sweep
from bhtpr.experiments.sweeps.store import SweepResults

__all__ = ["SweepResults", "sweep", "vary"]
