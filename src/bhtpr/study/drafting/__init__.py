"""A first study file for an unfamiliar table."""

from bhtpr.study.drafting.draft import draft_study

__all__ = ["draft_study"]
