"""Run Apache Beam batch pipelines on a cluster: ``--runner=trionode.integrations.beam.TrionodeRunner``."""

try:
    import apache_beam  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "apache_beam":
        raise
    raise ImportError("the Beam runner needs Apache Beam: pip install 'trionode[beam]'") from None

from .runner import TrionodeRunner

__all__ = ["TrionodeRunner"]
