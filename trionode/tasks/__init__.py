"""Runs functions where their arguments are."""
