"""A whole cluster in one process, on a virtual clock, from a seed. ``python -m tools.simulate`` runs it."""
