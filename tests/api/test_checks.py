import pytest
from hypothesis import given
from hypothesis import strategies as st

from trionode import ConfigError
from trionode.api.checks import parse_size


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("2GiB", 2 << 30),
        ("2G", 2 << 30),
        ("2Gi", 2 << 30),
        ("2gb", 2 * 10**9),
        (" 1.5 GiB ", 3 << 29),
        ("1TB", 10**12),
        (".5k", 512),
        ("1_000", 1000),
        ("12 bytes", 12),
        (2e9, 2 * 10**9),
        (0, 0),
    ],
)
def test_sizes_may_be_typed_any_usual_way(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "GiB", "1,5G", "-1", "1.5", "2 GiBs", "1e9", True, None, float("nan")])
def test_an_unclear_size_is_not_guessed(text):
    with pytest.raises(ConfigError, match="512MiB"):
        parse_size(text)


@given(st.text("0123456789.kKMGiBb _-") | st.text())
def test_any_text_is_a_size_or_our_own_error(text):
    try:
        assert parse_size(text) >= 0
    except ConfigError as error:
        assert repr(text) in str(error)
