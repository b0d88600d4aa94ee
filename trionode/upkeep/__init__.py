"""Keeps named objects where they should be: after a loss, a drop or a restart, and before leaving."""
