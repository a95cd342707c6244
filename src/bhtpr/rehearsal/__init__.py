"""Simulating a planned trial in worlds built from the previous study."""

from bhtpr.rehearsal.results import Rehearsal
from bhtpr.rehearsal.running import rehearse, rehearse_once

__all__ = ["Rehearsal", "rehearse", "rehearse_once"]
