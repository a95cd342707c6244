"""Plots and HTML pages, made from results alone."""
