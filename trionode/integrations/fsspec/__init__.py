"""``trionode://NAME[/PATH]``, wherever Python opens a file through fsspec. It uses only the public API."""

from .filesystem import TrionodeFileSystem

__all__ = ["TrionodeFileSystem"]
