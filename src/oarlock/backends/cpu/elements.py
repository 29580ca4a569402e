"""How each dtype lives in memory and in registers. A 16-bit float is held as the float32 of the same value."""

from __future__ import annotations

from oarlock.backends.cpu.builder import Register
from oarlock.backends.cpu.isa import Isa
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType


def in_memory(dtype: DType) -> str:
    return {dtypes.float32: "float", dtypes.float64: "double"}.get(dtype, f"i{8 * dtype.itemsize}")


def in_register(dtype: DType) -> str:
    return "i1" if dtype is dtypes.bool_ else in_memory(dtypes.compute_type(dtype))


def is_unsigned(dtype: DType) -> bool:
    return dtype is dtypes.uint8 or dtype is dtypes.bool_


def bits_of(x: Register) -> Register:
    return x.convert("bitcast", "i32")


def float_from(bits: Register) -> Register:
    return bits.convert("bitcast", "float")


def is_nan(x: Register) -> Register:
    return x.apply("fcmp uno", x, "i1")


def decode(stored: Register, dtype: DType, isa: Isa) -> Register:
    """Turn elements as memory holds them into their register form."""
    if dtype is dtypes.bool_:
        return stored.ne(0)
    if dtype is dtypes.bfloat16:
        return float_from(stored.convert("zext", "i32") << 16)
    if dtype is not dtypes.float16:
        return stored
    if isa.converts_float16:
        return stored.convert("bitcast", "half").convert("fpext", "float")
    wide = stored.convert("zext", "i32")
    size = wide & 0x7FFF
    normal = (size << 13) + (size >= 0x7C00).select(size.like(224 << 23), 112 << 23)
    tiny = bits_of(size.convert("sitofp", "float") * 2.0**-24)
    return float_from((size < 0x400).select(tiny, normal) | (wide & 0x8000) << 16)


def encode(x: Register, dtype: DType, isa: Isa) -> Register:
    """Undo `decode`. A float16 is rounded on the way, but a bfloat16 must have been rounded already."""
    if dtype is dtypes.bool_:
        return x.convert("zext", "i8")
    if dtype is dtypes.bfloat16:
        return (bits_of(x) >> 16).convert("trunc", "i16")
    if dtype is not dtypes.float16:
        return x
    if isa.converts_float16:
        return x.convert("fptrunc", "half").convert("bitcast", "i16")
    size = bits_of(x) & 0x7FFFFFFF
    normal = ((size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13).min(0x7C00)
    # Adding a half pushes the bits that float16 cannot hold off the end, with the right rounding.
    tiny = bits_of(float_from(size) + 0.5) - (126 << 23)
    rounded = (size > 0x7F800000).select(0x7E00, (size < 113 << 23).select(tiny, normal))
    return (rounded | bits_of(x) >> 16 & 0x8000).convert("trunc", "i16")


def round_to(x: Register, dtype: DType, isa: Isa) -> Register:
    """Round a float32 to the nearest value of a 16-bit type."""
    if dtype is dtypes.float16:
        return decode(encode(x, dtype, isa), dtype, isa)
    bits = bits_of(x)
    return float_from(is_nan(x).select(0x7FC00000, bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000)


def cast(x: Register, source: DType, target: DType, isa: Isa) -> Register:
    element = in_register(target)
    if source is target:
        return x
    if target is dtypes.bool_:
        return x.ne(0)
    if target.is_half:
        return round_to(cast(x, source, dtypes.float32, isa), target, isa)
    if source.is_floating and target.is_floating:
        return x.convert("fpext" if element == "double" else "fptrunc", element)
    if target.is_floating:
        return x.convert("uitofp" if is_unsigned(source) else "sitofp", element)
    if source.is_floating:
        fits = x.intrinsic("fabs") < 2.0**63
        extreme = (x > 0).select(2**63 - 1, (x < 0).select(-(2**63), 0))
        return fits.select(fits.select(x, 0).convert("fptosi", "i64"), extreme).convert("trunc", element)
    if source is dtypes.bool_ or source.itemsize < target.itemsize:
        return x.convert("zext" if is_unsigned(source) else "sext", element)
    return x.convert("trunc", element)


def bitcast(x: Register, source: DType, target: DType, isa: Isa) -> Register:
    # A 16-bit float that feeds a 32-bit result was widened first, which leaves no trace in registers.
    stored = encode(x, source, isa) if target.itemsize == 2 else x
    return decode(stored.convert("bitcast", in_memory(target)), target, isa)


def transpose(rows: list[Register]) -> list[Register]:
    """Transpose a square of vectors: first within 128-bit groups, where shuffles are cheapest, then between them."""
    size = len(rows)
    step = 1
    while step < size:
        if step == 1 and rows[0].element == "float":
            low = [lane // 4 * 4 + lane % 4 // 2 + lane % 2 * size for lane in range(size)]
            high = [pick + 2 for pick in low]
        else:
            low = [lane - step + size if lane & step else lane for lane in range(size)]
            high = [pick + step for pick in low]
        rows = [
            rows[at - step].shuffle(high, rows[at]) if at & step else rows[at].shuffle(low, rows[at + step])
            for at in range(size)
        ]
        step *= 2
    if rows[0].element == "float":
        rows = [rows[at & ~3 | at % 4 // 2 | at % 2 * 2] for at in range(size)]
    return rows
