"""Safetensors files, with a seal in their metadata."""

import json
from collections.abc import Iterator, Mapping

import ml_dtypes  # noqa: F401  (teaches NumPy the names of bfloat16 and float8)
import numpy as np

from oarlock.formats import seal
from oarlock.formats.plain_data import MAX_DIMENSIONS
from oarlock.formats.reader import FormatError, Reader

_SEAL_KEY = "oarlock"
# fmt: off
_DTYPES = {
    "BOOL": "bool", "I8": "int8", "I16": "int16", "I32": "int32", "I64": "int64", "U8": "uint8", "U16": "uint16",
    "U32": "uint32", "U64": "uint64", "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64",
    "C64": "complex64", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2",
}
# fmt: on


def encode(arrays: Mapping[str, np.ndarray]) -> list[bytes]:
    """Return the file for a flat dictionary of arrays."""
    import safetensors.numpy

    for name, array in arrays.items():
        if array.dtype.name not in _DTYPES.values():
            raise ValueError(f"Safetensors has no dtype {array.dtype}, which {name!r} has.")
    # The library reads each array's memory as it lies.
    dense = {name: np.asarray(array, array.dtype.newbyteorder("="), order="C") for name, array in arrays.items()}
    return [safetensors.numpy.save(dense, {_SEAL_KEY: seal.make(_content(dense)).decode()})]


def read(reader: Reader) -> dict[str, np.ndarray]:
    """Read the rest of the file, whose arrays come in the order of their names."""
    import safetensors

    data = reader.read(reader.remaining)
    try:
        entries = dict(safetensors.deserialize(data))
        arrays = {name: _array(**entries[name]) for name in sorted(entries)}
    except (safetensors.SafetensorError, ValueError) as error:
        raise FormatError(f"is a truncated or damaged safetensors file: {error}.") from None
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    # Known by its text and not by its key, so that damage to the key cannot switch the check off.
    for key, text in (header.get("__metadata__") or {}).items():
        if not seal.resembles(line := text.encode()):
            continue
        if seal.parse(line) != seal.parse(seal.make(_content(arrays))) or key != _SEAL_KEY:
            raise seal.mismatch()
    return arrays


def _array(dtype: str, shape: list[int], data: bytearray) -> np.ndarray:
    if dtype not in _DTYPES or len(shape) > MAX_DIMENSIONS:
        raise ValueError(f"it has an array of dtype {dtype} and {len(shape)} dimensions")
    return np.frombuffer(data, _DTYPES[dtype]).reshape(shape)


def _content(arrays: Mapping[str, np.ndarray]) -> Iterator[bytes]:
    for name in sorted(arrays):
        yield json.dumps([name, arrays[name].dtype.name, arrays[name].shape]).encode()
        yield arrays[name].tobytes()
