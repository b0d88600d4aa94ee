"""The stored format of plain data.

With an empty meta the payload is ordinary msgpack. Otherwise it has the shared layout, and the head may use
the extension types below. Those marked "Buffer" each take the next one.
"""

import struct

META = struct.Struct("<QQ")  # The size of the head, and the number of buffers.
INDEX = struct.Struct("<I")

TUPLE = 0  # It comes first in a list that stands for a tuple.
BIG_INT = 1  # Little-endian two's complement.
AGAIN = 2  # A u32, n: the nth list, dict, tensor or buffer, counted in the order in which they end.
ARGUMENT = 3  # A u32, n: the value of a call's nth ref.
SCALAR = 4  # A NumPy scalar: the size of its recipe as a u32, the recipe, and the item.
NUMPY_STR = 5  # UTF-8. As an item, it would lose its trailing NULs.
NUMPY_BYTES = 6
ARRAY = 7  # Buffer. The extension's body is the recipe.
BYTES = 8  # Buffer.
BYTEARRAY = 9  # Buffer.
STR = 10  # Buffer, of UTF-8.
ORDERED = 11  # It comes first in a list that stands for an OrderedDict: a dict, then any ``_metadata``.
TENSOR = 12  # The body is a recipe of ``plain_tensors``. A storage's first tensor takes the next buffer.
