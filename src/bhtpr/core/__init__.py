"""Validated values over the kernels: worlds, previous studies, methods and the agent."""
