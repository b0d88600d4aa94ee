"""An input that stands for an object: the length of its meta in one byte, the meta, and its bytes."""


def split(data):
    return data[1 : 1 + data[0]], data[1 + data[0] :]


def joined(payload):
    payload.read_into(0, body := memoryview(bytearray(payload.size)))
    return bytes([len(payload.meta)]) + payload.meta + bytes(body)
