"""Kernels of the trial engine."""
