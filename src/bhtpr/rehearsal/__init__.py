"""Simulating a planned trial: participants modelled on a previous study, and a driver over the engine."""

from bhtpr.rehearsal.one_trial import mock_trial, rehearse_once
from bhtpr.rehearsal.results import Rehearsal
from bhtpr.rehearsal.running import rehearse

__all__ = ["Rehearsal", "mock_trial", "rehearse", "rehearse_once"]
