"""MessagePack for typed records that hold arrays: saved state, and frames on their way to the daemon."""

import re
from typing import Any, TypeVar

import msgspec
import numpy as np

T = TypeVar("T")


def pack(record: object) -> bytes:
    return msgspec.msgpack.encode(record, enc_hook=_pack_array)


def unpack(data: bytes | msgspec.Raw, kind: type[T]) -> T:
    """Raises `msgspec.DecodeError` for anything but a well-formed `kind`."""
    try:
        return msgspec.msgpack.decode(data, type=kind, dec_hook=_unpack_array)
    except (UnicodeDecodeError, RecursionError, OverflowError, MemoryError) as error:
        raise msgspec.DecodeError(type(error).__name__) from error


def _pack_array(array: Any) -> object:
    return array.dtype.str, array.shape, array.tobytes()


def _unpack_array(_: type, packed: Any) -> object:
    dtype, shape, data = packed
    if not re.fullmatch(r"[<>|][buif][1248]", dtype):
        raise ValueError("arrays hold numbers")
    # A copy is writable, so that each kernel meets one array type and is compiled once.
    return np.frombuffer(data, dtype).reshape(shape).copy()
