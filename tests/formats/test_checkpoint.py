import argparse
import collections
import contextlib
import io
import os
import pickle
import pickletools
import random
import tarfile
import tracemalloc
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from oarlock.formats import checkpoint, exported_weights, safetensors_file, seal, tensor_stream, unpickler
from oarlock.formats.reader import FormatError, Reader

DATA = Path(__file__).with_name("data")
WEIGHT = np.array([[1, 2], [3, 4]], "float32")
PLAIN = {
    "arrays": [WEIGHT, WEIGHT.T, WEIGHT[::-1], np.zeros((0, 3)), np.array(7), np.array([True]), np.array(["é", "ab"])],
    "ragged": np.array([[1], "two", None], object),
    "scalars": (np.float32(0.1), np.int64(-3), np.uint8(200), np.complex64(1j), np.float64(2.5)),
    "python": [None, True, -(2**70), 1.5, 2j, "文字", b"\xff", b"", {1, 2}, frozenset("a"), range(1, 9, 2)],
    (1, "key"): collections.OrderedDict(a=argparse.Namespace(rate=0.1, out=Path("a/b"))),
    "dtype": np.dtype("int16"),
}


def read(data):
    return checkpoint.read(io.BytesIO(data))


def encode(value, protocol=4):
    encoded = checkpoint.encode(value, protocol)
    assert not encoded.foreign
    return b"".join(encoded.chunks)


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_same(list(actual.values()), list(expected.values()))
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray):
        assert (actual.dtype, actual.shape, actual.tolist()) == (expected.dtype, expected.shape, expected.tolist())
        assert actual.flags.writeable
    else:
        assert actual == expected


class Call:
    def __init__(self, *reduction):
        self.reduction = reduction

    def __reduce__(self):
        return self.reduction


SEALED = {
    "pickle": encode({"w": WEIGHT, "step": 3}),
    "protocol 2": encode({"w": WEIGHT}, 2),
    "binary": b"".join(checkpoint.encode_binary([WEIGHT])),
    "safetensors": b"".join(safetensors_file.encode({"w": WEIGHT})),
}


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_plain_data_round_trips_and_python_reads_it_too(protocol):
    data = encode(PLAIN, protocol)
    assert_same(read(data), PLAIN)
    assert_same(pickle.loads(data), PLAIN)
    assert b"numpy._core" not in data  # old NumPy has no such module
    assert max(opcode.proto for opcode, _, _ in pickletools.genops(data)) <= protocol


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_reads_what_python_pickles(protocol):
    value = PLAIN | {"flag": np.True_}
    assert_same(read(pickle.dumps(value, protocol)), value)


def test_reads_python_2_strings_big_endian_arrays_and_paddles_eval():
    python_2 = (
        b"\x80\x02cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\x01\x85"
        b"cnumpy\ndtype\nU\x02f4K\x00K\x01\x87R(K\x03U\x01>NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89U\x04?\x80\0\0tb."
    )
    assert_same(read(python_2), np.ones(1, "float32"))
    assert_same(read(pickle.dumps(Call(eval, ("data", {"data": WEIGHT})))), WEIGHT)


@pytest.mark.parametrize("name", ["oarlock-v1", "paddle-1.8", "paddle-2.6", "paddle-3.3"])
def test_files_of_earlier_writers_still_load(name):
    state = read((DATA / f"{name}.pdparams").read_bytes())
    assert list(state) == ["weight", "bias", "StructuredToParameterName@@"]
    assert_same(state["weight"], WEIGHT)


def test_a_filter_whose_first_axis_is_innermost_keeps_its_values():
    weight = np.arange(3 * 3 * 200 * 37, dtype="float32").reshape(3, 3, 200, 37).transpose(3, 2, 0, 1)
    assert_same(read(encode(weight)), weight)


def test_bfloat16_is_stored_as_its_bits():
    assert_same(read(encode(np.array([1, -2], ml_dtypes.bfloat16))), np.array([0x3F80, 0xC000], "uint16"))


def test_big_arrays_are_cut_for_old_protocols_and_joined(monkeypatch):
    monkeypatch.setattr(checkpoint, "_PIECE_BYTES", 12)
    data = encode({"w": WEIGHT}, 2)
    assert pickle.loads(data)["UnpackBigParamInfor@@"] == {"w": {"OriginShape": (2, 2), "slices": ["w@@.0", "w@@.1"]}}
    assert_same(read(data), {"w": WEIGHT})


def test_one_stream_holds_several_checkpoints():
    stream = io.BytesIO(SEALED["pickle"] + SEALED["binary"] + encode([1]))
    assert_same([checkpoint.read(stream) for _ in range(3)], [{"w": WEIGHT, "step": 3}, WEIGHT, [1]])


@pytest.mark.parametrize("dtype", tensor_stream.DTYPES.values(), ids=str)
def test_binary_records_round_trip(dtype):
    array = np.arange(600).reshape(2, 300).T.astype(dtype)
    record = tensor_stream.read(Reader(io.BytesIO(b"".join(tensor_stream.encode(array, [[0, 1, 300]])))))
    assert (record.array.dtype, record.array.shape, record.lod) == (dtype, (300, 2), [[0, 1, 300]])
    assert record.array.tobytes() == array.tobytes()


def test_binary_record_is_paddles_byte_for_byte():
    written = (DATA / "export-1.8" / "fc_0.w_0").read_bytes()
    assert b"".join(tensor_stream.encode(read(written))) == written


def test_safetensors_keep_strided_half_and_scalar_arrays():
    arrays = {"half": WEIGHT.astype(ml_dtypes.bfloat16), "scalar": np.array(2), "strided": WEIGHT.T}
    assert_same(read(b"".join(safetensors_file.encode(arrays))), arrays)


@pytest.mark.parametrize("kind", SEALED)
def test_no_flipped_bit_is_silent(kind):
    data = SEALED[kind]
    for bit in range(8 * len(data)):
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.raises(FormatError):
            read(damaged)


@pytest.mark.parametrize("kind", ["pickle", "safetensors"])
def test_truncation_is_named(kind):
    for size in range(1, len(SEALED[kind])):
        with pytest.raises(FormatError, match="truncated" if size > 9 else None):
            read(SEALED[kind][:size])


def test_a_newer_format_asks_for_an_upgrade(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(seal, "VERSION", seal.VERSION + 1)
        data = encode([])
    with pytest.raises(FormatError, match=r"version 2.*Upgrade"):
        read(data)


def zipped(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, b"x")
    return buffer.getvalue()


WRONG_KINDS = {
    "empty": b"",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "web page": b"\n<!DOCTYPE html><title>404</title>",
    "JSON": b'{"error": "not found"}',
    "PyTorch": zipped("archive/data.pkl"),
    "a PyTorch": pickle.dumps(0x1950A86A20F9469CFC6C, 2),
    "is a PyTorch": b"\x80\x02ctorch._utils\n_rebuild_tensor_v2\n.",
    "NumPy": zipped("a.npy"),
    "zip": zipped("model.pdparams"),
    "tar": tarfile.TarInfo("model.pdparams").tobuf(),
    "compressed": b"\x1f\x8b\x08\x00",
    "zeros": bytes(4096),
    "jit.load": (DATA / "export-2.6" / "net.pdmodel").read_bytes(),
    "prefix": (DATA / "export-2.6" / "net.pdiparams").read_bytes(),
    "not a checkpoint": b"epoch 1 loss 0.3\n",
}


@pytest.mark.parametrize("cause", WRONG_KINDS)
def test_wrong_kinds_of_file_are_named(cause):
    with pytest.raises(FormatError, match=cause):
        read(WRONG_KINDS[cause])


@pytest.mark.parametrize("protocol", [0, 2, 4])
def test_code_is_never_run(tmp_path, protocol):
    marker = str(tmp_path / "marker")
    for call in Call(os.mkdir, (marker,)), Call(eval, (f"open({marker!r}, 'w')", {})):
        with pytest.raises(FormatError, match="never runs code"):
            read(pickle.dumps({"w": call}, protocol))
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("value", [collections.deque(), np.zeros(1, "i4,i4"), np.zeros(1, "M8[s]"), print])
def test_what_cannot_be_read_back_is_reported_on_writing(value):
    encoded = checkpoint.encode([value])
    assert encoded.foreign
    with pytest.raises(FormatError):
        read(b"".join(encoded.chunks))


def array_with(shape, content):
    return Call(np.ndarray, ((0,),), (1, shape, np.dtype("uint8"), False, content))


BLOCK = bytes(1 << 16)
OVERSIZED = {
    "truncated": b"\x80\x04\x8e" + (1 << 40).to_bytes(8, "little"),
    "1 bytes for": pickle.dumps(array_with((1 << 40,), b"x")),
    "dimensions": pickle.dumps(array_with((1,) * 33, b"x")),
    "expand": pickle.dumps([array_with((len(BLOCK),), BLOCK) for _ in range(1000)]),
    "nested": b"\x80\x04]" + b"\x85" * 20_000 + b".",
    "contains itself": b"\x80\x04]\x94h\x00a.",
    "key": b"\x80\x04})" + b"\x85" * 20_000 + b"Ns.",
    "no sense": pickle.dumps(Call(bytearray, (1 << 40,))),
    "unfinished|makes no sense": pickle.dumps(Call(np.ndarray, ((1 << 40,),))),
    "needs": b"".join(tensor_stream.encode(np.empty((0, 1 << 40), "uint8"))).replace(b"\x10\x00", b"\x10\x01"),
}


@pytest.mark.parametrize("cause", OVERSIZED)
def test_limits_hold_before_allocating(cause):
    tracemalloc.start()
    try:
        with pytest.raises(FormatError, match=cause):
            read(OVERSIZED[cause])
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


def test_instructions_are_limited(monkeypatch):
    monkeypatch.setattr(unpickler, "MAX_INSTRUCTIONS", 50)
    with pytest.raises(FormatError, match="limit of 50"):
        read(pickle.dumps(list(range(50))))


def test_shared_values_stay_shared_and_are_visited_once():
    value = []
    for _ in range(60):
        value = [value, value]
    loaded = read(encode(value))
    assert loaded[0] is loaded[1]


def mutate(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randrange(len(data)), rng.randrange(len(data))
        pieces = [rng.randbytes(1), data[other : other + rng.randint(1, 20)], rng.choice(pickletools.opcodes).code]
        piece = rng.choice(pieces)
        data[at : at + rng.choice([0, 1, 1, len(piece)])] = piece.encode("latin1") if isinstance(piece, str) else piece
    return bytes(data)


@pytest.mark.filterwarnings("ignore:.*invalid .*escape")
def test_fuzzed_files_load_or_are_refused():
    rng = random.Random(0)
    seeds = [pickle.dumps(PLAIN, protocol) for protocol in (2, 4, 5)]
    seeds += [pickle.dumps(value, 4) for value in PLAIN.values()]
    seeds += [b"".join(tensor_stream.encode(WEIGHT, [[0, 2]])), SEALED["safetensors"]]
    outcomes = collections.Counter()
    for _ in range(6000):
        with contextlib.suppress(FormatError):
            outcomes["tried"] += 1
            read(mutate(rng.choice(seeds), rng))
            outcomes["loaded"] += 1
    assert 0 < outcomes["loaded"] < outcomes["tried"]


@pytest.mark.parametrize(
    ("path", "key", "name", "count"),
    [
        ("export-1.8", "fc_0.w_0", "fc_0.w_0", 2),
        ("export-2.6/net", "0.weight", "linear_0.w_0", 6),
        ("export-3.3/net", "linear_0.w_0", "linear_0.w_0", 6),
    ],
)
def test_weights_are_read_from_paddles_exports(path, key, name, count):
    weights = exported_weights.read(DATA / path)
    assert len(weights) == count
    assert [(w.key, w.name) for w in weights if w.array.shape == (2, 2)] == [(key, name)]


@pytest.mark.filterwarnings("ignore:.*invalid .*escape")
@pytest.mark.parametrize("export", ["export-2.6", "export-3.3"])
def test_fuzzed_exports_load_or_are_refused(tmp_path, export):
    rng = random.Random(0)
    files = {path.name: path.read_bytes() for path in sorted((DATA / export).iterdir())}
    refused = 0
    for _ in range(300):
        victim = rng.choice(list(files))
        for name, data in files.items():
            (tmp_path / name).write_bytes(mutate(data, rng) if name == victim else data)
        try:
            exported_weights.read(tmp_path / "net")
        except ValueError as error:
            assert str(tmp_path) in str(error)
            refused += 1
    assert refused
