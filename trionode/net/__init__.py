"""Addresses, transports, and the link that carries frames over them."""
