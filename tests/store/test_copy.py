from trionode.store.copy import Copy, Droppable
from trionode.wire.objects import ID_BYTES, Descriptor


def test_a_copys_repr_leaves_out_its_neighbours_and_its_bytes():
    first, second = (
        Copy(Descriptor(bytes([number]) * ID_BYTES, 1000, 0, "bytes", b"", "here"), True, bytes(1000))
        for number in (1, 2)
    )
    first.newer = second
    first.droppable = Droppable(first, newer=Droppable(second))
    for text in repr(first), repr(first.droppable):
        assert first.descriptor.id.hex() in text and len(text) < 200
