"""Adapters for other engines. All but ``futures`` need an extra."""
