"""Adapters for other engines. Each needs its extra."""
