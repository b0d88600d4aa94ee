"""pandas, Arrow and torch values come back the same."""

import numpy as np
import pytest

from tests.values.support import load, round_trip, stat, store


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_a_frame_comes_back_the_same():
    pd = pytest.importorskip("pandas")
    times = pd.date_range("2020-01-01", periods=100, freq="s")
    columns = {
        "x": np.arange(100.0),
        "naive": times,
        "zoned": times.tz_localize("UTC"),
        "gap": times - times[0],
    }
    frame = pd.DataFrame(columns, index=times)
    frame["text"] = ["a", "b"] * 50
    frame["objects"] = frame["text"].astype(object)
    frame["category"] = frame["text"].astype("category")
    frame["nullable"] = pd.array([1, None] * 50)
    ref = store(frame)
    got = load(ref)
    pd.testing.assert_frame_equal(got, frame)
    assert got[got["objects"] == "a"].groupby("text")["x"].sum().tolist() == [2450]

    copy = load(ref, copy=True)
    copy.iloc[0, 0] = -1
    assert got.iloc[0, 0] == 0


def test_an_arrow_table_comes_back_and_a_slice_leaves_the_rest_behind():
    pa = pytest.importorskip("pyarrow")
    table = pa.table({"n": np.arange(50_000), "s": ["a", None] * 25_000, "l": [[1], []] * 25_000})
    ref = store(table)
    got = load(ref)
    assert got.equals(table)

    ref = store(table.slice(1001, 10))
    assert stat(ref).size < 4096
    assert load(ref).equals(table.slice(1001, 10))


def test_a_state_dict_comes_back_the_same(torch):
    state = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8)).bfloat16().state_dict()
    ref = store(state)

    got = load(ref)
    assert (type(got), got._metadata) == (type(state), state._metadata)
    torch.testing.assert_close(got, state, rtol=0, atol=0)


def test_writing_to_a_tensor_does_not_change_the_store(torch):
    ref = store(torch.ones(3))
    load(ref).zero_()
    assert load(ref).tolist() == [1, 1, 1]


def test_odd_tensors_come_back_the_same(torch):
    grid = torch.arange(240.0).reshape(12, 20)
    tensors = [grid.T, grid[3::2, 1:], grid[5, 5], torch.ones(1).expand(9, 9), torch.empty(0, 3), grid > 4]
    tensors += [torch.tensor([1j]).conj(), torch.tensor([1j]).conj().imag, torch.ones(2, requires_grad=True)]
    for tensor in tensors:
        got = round_trip(tensor)
        assert torch.equal(got, tensor)
        assert (got.dtype, got.requires_grad) == (tensor.dtype, tensor.requires_grad)


def test_tied_tensors_stay_tied(torch):
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 64))
    model[1].weight = model[0].weight
    model[0].weight.note = "tied"
    got = round_trip(model)
    assert got[0].weight is got[1].weight
    assert (type(got[0].weight), got[0].weight.note) == (torch.nn.Parameter, "tied")
    got(torch.ones(64)).sum().backward()

    row, state = round_trip((model[0].weight.detach()[40], model.state_dict()))
    row.fill_(7)
    assert state["0.weight"][40, 0] == state["1.weight"][40, 0] == 7


def test_a_row_leaves_the_rest_of_its_tensor_behind_and_unharmed(torch):
    whole = torch.rand(1000, 100)
    ref = store(whole[501])
    assert stat(ref).size < 2000
    assert torch.equal(load(ref), whole[501])
    whole.resize_(2000, 100)
