"""pad_loader.py FILE: extends the last segment of a copy of the dynamic loader to a whole page of 64 KiB.

The loader allocates from the rest of its last page, and qemu-user maps only 4 KiB of that whatever size it emulates.
"""

import struct
import sys
from pathlib import Path

PT_LOAD, HEADER_BYTES, PAGE = 1, 56, 1 << 16

file = Path(sys.argv[1])
image = bytearray(file.read_bytes())
(start,), (count,) = struct.unpack_from("<Q", image, 32), struct.unpack_from("<H", image, 56)
last = max(at for at in range(start, start + count * HEADER_BYTES, HEADER_BYTES) if image[at] == PT_LOAD)
address, _, _, size = struct.unpack_from("<4Q", image, last + 16)
struct.pack_into("<Q", image, last + 40, size + -(address + size) % PAGE)
file.write_bytes(image)
