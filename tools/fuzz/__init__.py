"""Fuzzes each of our parsers with atheris: any input parses, or raises our own error.

    pip install atheris torch '.[web,fsspec]'
    python -m tools.fuzz [TARGET...] [--seconds 180]

An input that breaks the rule is printed and saved as ``crash-*`` in the working folder.
"""
