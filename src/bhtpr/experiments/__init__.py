"""Seeded simulations, their results, and experiments defined over them."""
