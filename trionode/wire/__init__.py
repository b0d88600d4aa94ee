"""Frames, messages and the handshake, with no I/O."""
