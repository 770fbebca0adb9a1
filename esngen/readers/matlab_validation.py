"""Validation of a version 5 to 7 MAT-file, because SciPy trusts its sizes and crashes on an invalid type.

The layout is that of MathWorks' "MAT-File Format": nested elements, each with a tag of type and size.
"""

import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

from esngen.readers.log_limits import LOG_LIMITS, check_limit

_HEADER_SIZE, _TAG_SIZE, _CHUNK_SIZE = 128, 8, 1 << 14
_MATRIX_TYPE, _COMPRESSED_TYPE = 14, 15
_DATA_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_SPARSE_CLASS, _OPAQUE_CLASS, _COMPLEX_FLAG = 5, 17, 0x800
_DATA_CLASSES = range(4, 16)  # characters, sparse and numeric


def validate_mat_file(path: Path, data: bytes) -> None:
    """Raise `InputError` if the file exceeds a limit, and `ValueError` if its structure is invalid."""
    byte_order, byte_count, cell_count = "<" if data[126:128] == b"IM" else ">", 0, 0
    for element_type, content in _split_elements(memoryview(data)[_HEADER_SIZE:], byte_order):
        elements = [(element_type, content)]
        if element_type == _COMPRESSED_TYPE:
            decompressor = zlib.decompressobj()
            for start in range(0, len(content), _CHUNK_SIZE):  # counted first, so that nothing is retained
                byte_count += len(decompressor.decompress(content[start : start + _CHUNK_SIZE]))
                check_limit(path, "bytes", byte_count)
            elements = list(_split_elements(memoryview(zlib.decompress(content)), byte_order))
        cell_count += sum(_count_cells(*element, byte_order) for element in elements)
        check_limit(path, "cells", cell_count)


def _split_elements(data: memoryview, byte_order: str) -> Iterator[tuple[int, memoryview]]:
    position = 0
    while position + _TAG_SIZE <= len(data):
        element_type, size = struct.unpack_from(f"{byte_order}II", data, position)
        if element_type >> 16:  # up to 4 bytes, stored in the tag
            yield element_type & 0xFFFF, data[position + 4 : position + _TAG_SIZE][: element_type >> 16]
            position += _TAG_SIZE
            continue
        position += _TAG_SIZE
        if position + size > len(data):
            raise ValueError("it ends inside a variable")
        yield element_type, data[position : position + size]
        position += size if element_type == _COMPRESSED_TYPE else size + -size % _TAG_SIZE


def _count_cells(element_type: int, content: memoryview, byte_order: str) -> int:
    if element_type in _DATA_TYPES or (element_type == _MATRIX_TYPE and not content):
        return 0
    if element_type != _MATRIX_TYPE:
        raise ValueError(f"an element has the invalid type {element_type}")
    children = list(_split_elements(content, byte_order))
    if len(children) < 3 or len(children[0][1]) != _TAG_SIZE:
        raise ValueError("a variable has an invalid header")
    (flags,) = struct.unpack_from(f"{byte_order}I", children[0][1])
    array_class, cell_count = flags & 0xFF, 0
    if array_class not in (_SPARSE_CLASS, _OPAQUE_CLASS):
        dimensions = struct.unpack(f"{byte_order}{len(children[1][1]) // 4}I", children[1][1])
        cell_count = math.prod(dimensions)
        if len(dimensions) < 2 or cell_count > len(content) or max(dimensions) > LOG_LIMITS["bytes"]:
            raise ValueError("a variable's dimensions do not match its size")
    if array_class in _DATA_CLASSES:
        expected_count = (6 if array_class == _SPARSE_CLASS else 4) + bool(flags & _COMPLEX_FLAG)
        if len(children) != expected_count or any(child[0] not in _DATA_TYPES for child in children):
            raise ValueError("an array has invalid data")
    return cell_count + sum(_count_cells(*child, byte_order) for child in children)
