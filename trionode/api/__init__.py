"""The public methods, written once, over a host."""
