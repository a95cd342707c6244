"""The statistics that the methods share. docs/trial-model.md has every equation and constant."""
