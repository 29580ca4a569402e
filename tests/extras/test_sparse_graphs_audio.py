import wave

import numpy as np
import pytest
from numpy.testing import assert_allclose

from oarlock import paddle
from oarlock.paddle import audio, geometric, sparse


def holes(rng, *shape):
    return paddle.to_tensor(rng.normal(size=shape) * (rng.random(shape) < 0.5), stop_gradient=False)


@pytest.mark.parametrize("seed", range(12))
def test_sparse_products_agree_with_dense_ones(seed):
    rng = np.random.default_rng(seed)
    *batch, rows, inner, columns = rng.integers(1, 4, 3 + seed % 2).tolist()
    x, y, z = holes(rng, *batch, rows, inner), holes(rng, *batch, inner, columns), holes(rng, *batch, rows, columns)
    a, b, c = map(sparse.to_sparse_csr if seed % 3 else sparse.to_sparse_coo, (x, y, z))
    assert_allclose(sparse.matmul(a, y), x @ y)
    assert_allclose(sparse.addmm(c, a, b, 2, 3).numpy(), 2 * z + 3 * x @ y)
    assert_allclose(sparse.masked_matmul(x, y, c).numpy(), x @ y * (z != 0))
    assert_allclose(paddle.grad(sparse.matmul(a, y).sum(), x)[0], paddle.grad((x @ y).sum(), x)[0] * (x != 0))


def test_a_sparse_leaf_has_a_sparse_gradient():
    x = sparse.sparse_coo_tensor([[0, 1], [1, 0]], [2.0, 3.0], stop_gradient=False)
    sparse.square(x).backward()
    assert x.grad.numpy().tolist() == [[0, 4], [6, 0]]
    assert "indices=[[0, 1],\n                [1, 0]],\n       values=[2., 3.])" in repr(x)


def test_a_sum_keeps_one_sparse_axis():
    x = paddle.to_tensor([[-2.0, 0], [1, 2]]).to_sparse_coo(1)
    assert [sparse.sum(x, axis).numpy().tolist() for axis in (None, 0, 1)] == [[1], [[-1, 2]], [-2, 3]]


def test_sparse_attention_is_masked_attention():
    q, k, v = paddle.randn([3, 1, 2, 3, 4])
    y = sparse.nn.functional.attention(q, k, v, sparse.to_sparse_csr(paddle.ones([2, 3, 3]).tril()))
    assert_allclose(y, paddle.incubate.softmax_mask_fuse_upper_triangle(q @ k.mT / 2) @ v, atol=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: sparse.sparse_coo_tensor([[0, 3]], [1.0, 2.0], [3]),
        lambda: sparse.sparse_coo_tensor([[-1]], [1.0], [3]),
        lambda: sparse.sparse_coo_tensor([[0, 1]], [1.0]),
        lambda: sparse.sparse_csr_tensor([0, 2, 1], [0], [1.0], [2, 2]),
    ],
)
def test_positions_that_do_not_fit_are_refused(make):
    with pytest.raises(ValueError, match=r"indices|crows"):
        make()


def test_sampled_neighbors_are_distinct_edges_of_their_nodes():
    row, starts, nodes = paddle.arange(10, 17), paddle.to_tensor([0, 1, 1, 7]), paddle.to_tensor([2, 0, 1])
    found, counts, edges = geometric.sample_neighbors(row, starts, nodes, 3, paddle.arange(7), True)
    assert counts.tolist() == [3, 1, 0] and found.tolist() == (edges + 10).tolist()
    assert len(set(edges[:3].tolist()) - {0}) == 3 and edges[3] == 0
    weights = paddle.to_tensor([1.0, 0, 0, 1, 0, 1, 0])
    assert sorted(geometric.weighted_sample_neighbors(row, starts, weights, nodes[:1], 2)[0].tolist()) == [13, 15]


def test_a_wav_file_survives_the_round_trip(tmp_path):
    sound, path = paddle.to_tensor([[0.0, 0.5, -1.0, 2.0], [0.25, 0, 0, 0]]), tmp_path / "a.wav"
    audio.save(path, sound, 8000)
    assert audio.info(path)[:4] == (8000, 4, 2, 16)
    assert_allclose(audio.load(path, 1, 3)[0], sound[:, 1:].clip(-1, 1), atol=1e-4)
    path.write_bytes(b"not a sound")
    with pytest.raises(ValueError, match="WAV"):
        audio.load(path)


@pytest.mark.parametrize(("width", "frames"), [(1, b"\x00\xc0"), (3, b"\x00\x00\x80\x00\x00\x40")])
def test_other_sample_widths(tmp_path, width, frames):
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((1, width, 8000, 0, "NONE", ""))
        file.writeframes(frames)
    assert audio.load(tmp_path / "a.wav")[0].tolist() == [[-1, 0.5]]


def test_sound_datasets_hold_out_one_fold(tmp_path, monkeypatch):
    monkeypatch.setattr(paddle.dataset.common, "DATA_HOME", str(tmp_path))
    ESC50, TESS = paddle.audio.datasets.ESC50, paddle.audio.datasets.TESS
    for path in [f"{ESC50.audio_path}/{n}.wav" for n in "ab"] + [
        f"{TESS.audio_path}/x_y_{e}.wav" for e in TESS.label_list
    ]:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        paddle.audio.save(tmp_path / path, paddle.full([1, 64], 0.5), 8000)
    (tmp_path / ESC50.meta).parent.mkdir()
    (tmp_path / ESC50.meta).write_text("filename,fold,target\na.wav,1,7\nb.wav,2,9\n")
    assert [(sound.tolist(), label) for sound, label in ESC50("dev", split=2)] == [([0.5] * 64, 9)]
    assert (ESC50("train", split=2).labels, TESS("dev", n_folds=3, split=1).labels) == ([7], [0, 3, 6])
    assert TESS(feat_type="spectrogram", n_fft=16, hop_length=16)[0][0].shape == [9, 5]
