"""Sends only what changed. ``delta/`` has the codec, and this decides what to keep, make and apply."""
