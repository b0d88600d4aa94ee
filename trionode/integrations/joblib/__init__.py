"""A joblib backend, and so one for scikit-learn.

::

    register()
    with joblib.parallel_config(backend="trionode"):
        GridSearchCV(model, grid).fit(X, y)
"""

try:
    import joblib
except ModuleNotFoundError as error:
    raise ImportError(
        "trionode.integrations.joblib needs the joblib extra: run `pip install '.[joblib]'` in a clone of trionode"
    ) from error

from .backend import TrionodeBackend

__all__ = ["register"]


def register() -> None:
    """Make "trionode" the name of a backend. It connects to nothing yet, and is safe to repeat.

    ``parallel_config`` then takes ``address`` and the options of ``connect``. With no address, and no
    ``$TRIONODE_NODE``, the backend runs a node of its own, and the options are those of ``open_node``.
    """
    joblib.register_parallel_backend("trionode", TrionodeBackend)
