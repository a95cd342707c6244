"""The final analysis of a trial. docs/analysis-methods.md has the equations."""
