"""Generating a previous study from a known world."""
