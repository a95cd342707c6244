"""Simulated participants, modelled on a previous study. They know nothing of engines or methods."""
