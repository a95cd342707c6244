"""Compiled numerical code. Nothing here checks its input: callers validate first."""
