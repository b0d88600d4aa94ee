"""Torch values come back as they do from ``torch.load``, with no more bytes than they use."""

import gc
import io
import tracemalloc
import weakref
from collections import OrderedDict

import pytest

from tests.support import KiB, MiB
from tests.values.support import lies_in, round_trip, store
from trionode.values import decode, encode

torch = pytest.importorskip("torch")
nn = torch.nn

# Torch calls sparse and nested tensors a beta, and quantized ones deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


class Tagged(torch.Tensor):
    pass


class Stateful(torch.Tensor):
    def __getstate__(self):
        return {"unit": self.unit.upper()}

    def __setstate__(self, state):
        self.unit = state["unit"] + "!"


class Weight(nn.Parameter):
    pass


class Wrapper(torch.Tensor):
    """A subclass with no storage of its own, as distributed and low-precision tensors are."""

    def __new__(cls, inner):
        self = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return function(args[0].inner, *args[1:], **(kwargs or {}))


def grid(rows=48, columns=40):
    return torch.arange(float(rows * columns)).reshape(rows, columns)


def noted(tensor, **attributes):
    vars(tensor).update(attributes)
    return tensor


def quantized(tensor, dtype=torch.qint8):
    return torch.quantize_per_tensor(tensor, 20.0, 3, dtype)


def of_each_dtype():
    dtypes = {dtype for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)}
    raw = torch.arange(8 * KiB).remainder(2).to(torch.uint8)
    # Quantized types are made another way, and torch cannot save the integers of under 8 bits.
    unsaved = ("torch.q", *(f"torch.{sign}int{bits}." for sign in ("", "u") for bits in range(1, 8)))
    return {str(dtype): raw.clone().view(dtype) for dtype in dtypes if not f"{dtype}.".startswith(unsaved)}


def views():
    whole = grid()
    return [whole, whole.T, whole[3::2, 1:], whole[5, 5], whole.view(-1).unfold(0, 7, 3), whole.detach()]


def complex_views():
    whole = torch.complex(grid(), -grid())
    other = whole + 1  # torch.save refuses to view one storage as two types.
    return [whole, whole.conj(), nn.Parameter(whole.conj()), other.conj().imag, other.real]


def storages():
    whole = grid()
    return [whole[1], whole._typed_storage(), torch.empty(0)._typed_storage()]


def trained():
    model = nn.Sequential(nn.Embedding(48, 48), nn.BatchNorm1d(48), nn.Linear(48, 48))
    model[2].weight = model[0].weight
    optimizer = torch.optim.AdamW(model.parameters())
    train(model, optimizer)
    return model, optimizer


def train(model, optimizer):
    optimizer.zero_grad()
    model(torch.arange(8)).square().sum().backward()
    optimizer.step()


CORPUS = {
    "dtypes": of_each_dtype,
    "views": views,
    "conj and neg": complex_views,
    "storages": storages,
    "scalars": lambda: [torch.tensor(1.5), torch.tensor(True)],
    "expanded": lambda: [torch.ones(1).expand(9, 9), grid()[:, None].expand(-1, 3, -1)],
    "empty": lambda: [torch.empty(0, 3), nn.Parameter(torch.empty(0)), torch.empty(2, 0).as_subclass(Tagged)],
    "channels last": lambda: torch.rand(2, 8, 9, 9).to(memory_format=torch.channels_last),
    "gradients": lambda: [grid().requires_grad_(), grid().requires_grad_() * 2],
    "parameters": lambda: [
        nn.Parameter(grid()),
        nn.Parameter(grid(), False),
        Weight(grid()),
        nn.Buffer(grid()),
    ],
    "attributes": lambda: [noted(grid(), mask=grid() > 3), noted(nn.Parameter(grid()), note="a")],
    "subclasses": lambda: [
        noted(grid().as_subclass(Tagged), tag=1),
        noted(grid().as_subclass(Stateful), unit="m"),
        grid().to(torch.uint16).as_subclass(Tagged),
        nn.Parameter(grid().as_subclass(Tagged)),
        Wrapper(grid()),
    ],
    "sparse": lambda: [
        grid().to_sparse(),
        torch.sparse_coo_tensor([[1, 1]], [2.0, 3.0], (4,)),
        grid().to_sparse_csr(),
        grid().to_sparse_bsc((2, 2)),
        nn.Parameter(grid().to_sparse()),
        noted(torch.zeros(3).to_sparse(), note="a"),
    ],
    "quantized": lambda: [
        *(quantized(grid(), dtype) for dtype in (torch.qint8, torch.quint8, torch.qint32, torch.quint4x2)),
        torch.quantize_per_channel(grid(), torch.arange(1.0, 49), torch.zeros(48).long(), 0, torch.qint8),
    ],
    "nested": lambda: [
        torch.nested.nested_tensor([grid(2), grid(30)], layout=layout)
        for layout in (torch.strided, torch.jagged)
    ],
    "meta": lambda: torch.empty(3, 4, device="meta"),
    "others": lambda: [torch.Size([1, 2]), torch.bfloat16, torch.device("cpu"), torch.per_tensor_affine],
    "modules": lambda: [
        nn.LSTM(32, 32),
        nn.TransformerEncoderLayer(8, 2),
        nn.Conv2d(3, 3, 3),
    ],
    "training": trained,
    "state dicts": lambda: [part.state_dict() for part in trained()],
}


def describe(value, seen):
    """All that can be observed of a value. ``seen`` numbers its objects and storages, to show which are shared."""
    if isinstance(value, torch.Tensor | nn.Module | torch.optim.Optimizer):
        if id(value) in seen:
            return seen[id(value)][0]
        seen[id(value)] = len(seen), value
        attributes = {name: item for name, item in vars(value).items() if name != "_metadata_cache"}
        if isinstance(value, torch.Tensor):
            if value.layout == torch.jagged:  # Its attributes have a number that is new in each load.
                return describe([value.values(), value.offsets()], seen)
            return type(value), describe_tensor(value, seen), describe(attributes, seen)
        return type(value), describe(attributes, seen)
    if isinstance(value, torch.TypedStorage):
        return value.dtype, value.tolist(), number(value._untyped_storage, seen)
    if isinstance(value, dict):
        return type(value), describe([*value.items(), getattr(value, "_metadata", None)], seen)
    if isinstance(value, list | tuple):
        return type(value), [describe(item, seen) for item in value]
    if isinstance(value, weakref.ref):
        return describe(value(), seen)
    return value


def number(storage, seen):
    return seen.setdefault(storage._cdata, (len(seen), storage))[0]


def describe_tensor(tensor, seen):
    facts = [tensor.dtype, tensor.layout, tensor.device, tensor.requires_grad, tensor.is_leaf, tensor.grad]
    if tensor.is_nested:
        return [*facts, [part.tolist() for part in tensor.unbind()]]
    facts.append(tensor.shape)
    if tensor.layout != torch.strided:
        return [*facts, tensor.is_sparse and tensor.is_coalesced(), tensor.to_dense().tolist()]
    facts += [tensor.stride(), tensor.is_conj(), tensor.is_neg()]
    if tensor.is_meta or isinstance(tensor, Wrapper) or not tensor.numel():
        return facts
    facts.append(number(tensor.untyped_storage(), seen))
    if tensor.is_quantized:
        return [*facts, tensor.qscheme(), tensor.dequantize().tolist()]
    items = tensor.detach().resolve_conj().resolve_neg().contiguous().view(-1)
    return [*facts, items.view(torch.uint8).tolist()]


def saved_and_loaded(value):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


class Mapper:
    """Stands for the store's copy-on-write mappings of an object."""

    def __init__(self, data):
        self.data = data
        self.writable = []

    def __call__(self, *, writable):
        if not writable:
            return self.data
        self.writable.append(memoryview(bytearray(self.data)))
        return self.writable[-1]


def mapped(value):
    kind, meta, data = store(value)
    return decode(kind, meta, data, private=Mapper(data))


def copied(value):
    return round_trip(value, private=pytest.fail, copy=True)


each_way = pytest.mark.parametrize("way", [mapped, copied, round_trip])


@pytest.mark.parametrize("name", CORPUS)
def test_a_value_is_as_from_torch_load(name):
    value = CORPUS[name]()
    expected = describe(saved_and_loaded(value), {})
    for way in mapped, copied, round_trip:
        assert describe(way(value), {}) == expected


@each_way
def test_training_goes_on_as_after_torch_load(way):
    value = trained()
    ours, theirs = way(value), saved_and_loaded(value)
    train(*ours)
    train(*theirs)
    assert not torch.equal(ours[0][0].weight, value[0][0].weight)
    torch.testing.assert_close(ours[0].state_dict(), theirs[0].state_dict(), rtol=0, atol=0)


def test_a_tensor_may_refer_to_itself_and_a_storage_stays_untyped():
    tensor = grid()
    tensor.me = tensor
    got, storage = round_trip((tensor, tensor.untyped_storage()))
    assert got.me is got and storage is got.untyped_storage()


@pytest.mark.parametrize("way", [copied, round_trip])
@pytest.mark.parametrize("cls", [torch.Tensor, Tagged])
def test_a_copied_tensor_can_be_resized(way, cls):
    got = way(grid(200, 200).as_subclass(cls))
    assert torch.equal(got.resize_(400, 200)[:200], grid(200, 200))
    assert torch.equal(torch.cat([grid(300, 200)] * 2, out=got.resize_(0))[300:], grid(300, 200))


@each_way
def test_fake_quantization_calibrates_beside_large_weights(way):
    quantization = torch.ao.quantization
    model = nn.Sequential(nn.Linear(200, 200), quantization.default_per_channel_weight_fake_quant())
    assert torch.equal(way(model)(grid(30, 200)), model(grid(30, 200)))


def test_large_tensors_lie_in_one_mapping():
    state = OrderedDict(a=grid().double(), b=grid().as_subclass(Tagged), c=quantized(grid(), torch.qint32))
    state["shard"] = grid(1000, 100)[:, :10]
    kind, meta, data = store(state)
    mapper = Mapper(data)
    got = decode(kind, meta, data, private=mapper)
    (mapping,) = mapper.writable
    assert all(lies_in(mapping, tensor.data_ptr()) for tensor in got.values())


def test_no_mapping_is_made_unless_a_tensor_needs_it():
    round_trip([{1}, 2], private=pytest.fail)
    kind, meta, data = store(torch.ones(1024))
    mapper = Mapper(data)
    decode(kind, meta, data, private=mapper)
    assert not mapper.writable


def test_only_torch_copies_the_bytes_of_a_copy():
    parts = store(torch.ones(MiB))
    tracemalloc.start()  # It sees NumPy's memory, and not torch's.
    try:
        decode(*parts, copy=True)
        assert tracemalloc.get_traced_memory()[1] < MiB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("copy", [False, True])
def test_writing_to_a_tensor_does_not_change_the_store(copy):
    parts = store(grid())
    decode(*parts, copy=copy).zero_()
    assert torch.equal(decode(*parts), grid())


def test_a_sparse_tensor_is_freed():
    got = weakref.ref(round_trip(grid().to_sparse()))
    gc.collect()
    assert got() is None


SHARDS = {
    "a row": lambda x: [x[101]],
    "columns": lambda x: [x[:, 32:64]],
    "half of the columns": lambda x: [x[:, 128:]],
    "a column": lambda x: [x[:, 7]],
    "transposed": lambda x: [x.T[32:64]],
    "steps": lambda x: [x[::4, ::2]],
    "a diagonal": lambda x: [x.diagonal()],
    "both ends": lambda x: [x[0], x[-1]],
    "both edges": lambda x: [x[:, :8], x[:, -8:]],
    "a parameter": lambda x: [nn.Parameter(x[:, :32])],
    "a subclass": lambda x: [x[:, :32].as_subclass(Tagged)],
    "quantized": lambda x: [quantized(x)[:, :32]],
    "conjugate": lambda x: [x.view(torch.complex64)[:, :8].conj()],
    "empty": lambda x: [x[:0], x[:, :0].as_subclass(Tagged)],
}


@pytest.mark.parametrize("name", SHARDS)
def test_a_shard_stores_its_own_bytes(name):
    whole = grid(256, 256)
    shards = SHARDS[name](whole)
    # What a subclass's pickle says of its class is not counted.
    baseline = encode([type(shard) for shard in shards]).size
    assert encode(shards).size - baseline < sum(shard.nbytes for shard in shards) + KiB
    for got, shard in zip(mapped(shards), shards, strict=True):
        assert type(got) is type(shard) and torch.equal(got, shard)
    whole.resize_(512, 256)  # Storing it has not frozen its storage.


@each_way
def test_shards_that_overlap_still_do(way):
    whole = grid(256, 256)
    shards = [whole[:, 8:24], whole[:, 8:24], whole[:, 16:32].T, whole[9, 10:20], whole[:, 200]]
    shards += [whole.view(torch.uint8)[:, 33:35], whole[:, 12:14].as_subclass(Tagged)]
    assert encode(shards).size < whole.nbytes // 8
    got = way(shards)
    assert len({tensor.untyped_storage().data_ptr() for tensor in got}) == 1
    for index in range(len(shards)):
        got[index].add_(1)
        shards[index].add_(1)
        assert all(map(torch.equal, got, shards))


def test_shards_whose_last_row_is_cut_short_by_the_storage():
    flat = torch.arange(100.0 * 256 + 4)
    shards = [flat.as_strided((101, 4), (256, 1)), flat.as_strided((100, 4), (256, 1), 50)]
    assert all(map(torch.equal, round_trip(shards), shards))


def test_a_tensor_whose_storage_was_freed_is_refused():
    tensor = grid()
    tensor.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match="needs 7,680 bytes of its storage, which has only 0"):
        encode(tensor)
