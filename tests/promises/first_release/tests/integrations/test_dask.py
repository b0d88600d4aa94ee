import pytest

from tests.test_public_surface import assert_accepts
from trionode import ConfigError

pytest.importorskip("distributed")

from trionode.integrations import dask
from trionode.integrations.dask import TrionodePlugin, get_session


@pytest.mark.parametrize("options", [{"memory": "lots"}, {"disk": "x"}, {"port": 70000}, {"secret": "short"}])
def test_a_bad_option_is_refused_before_any_worker_sees_it(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        TrionodePlugin(**options)


def test_the_promised_names_and_signatures():
    """Add to these, and never take away."""
    assert set(dask.__all__) >= {"TrionodePlugin", "get_session"}
    assert_accepts(TrionodePlugin, "*, memory=None, disk=None, port=0, tls=False, secret=None")
    assert_accepts(get_session, "client=None")
    assert TrionodePlugin.name == "trionode"


def test_a_session_needs_a_dask_cluster():
    with pytest.raises(ConfigError, match="Dask client"):
        get_session()
