"""Moves an object's bytes from one node to another. Never chooses a holder."""
