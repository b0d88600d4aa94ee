"""Run Apache Beam batch pipelines on a cluster: ``--runner=trionode.integrations.beam.TrionodeRunner``."""

try:
    import apache_beam  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "apache_beam":
        raise
    raise ImportError(
        "trionode.integrations.beam needs the beam extra: run `pip install '.[beam]'` in a clone of trionode"
    ) from None

from .runner import TrionodeRunner

__all__ = ["TrionodeRunner"]
