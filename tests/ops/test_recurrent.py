import numpy as np
from op_table import Row, fixed, floats, given, table
from scipy.special import expit

from oarlock.ops import recurrent, weights
from oarlock.paddle.nn import functional as F

LENGTHS, STATE = given([4, 2]), floats(2, 3)


def simple_rnn(h, row, w):
    return (np.tanh(row + h @ w.T),)


def lstm(h, c, row, w, peepholes):
    i, f, new, o = np.split(row + h @ w.T, 4, 1)
    peeks = np.split(peepholes, 3)
    c = expit(f + c * peeks[1]) * c + expit(i + c * peeks[0]) * np.tanh(new)
    return expit(o + c * peeks[2]) * np.tanh(c), c


def projected_lstm(h, c, row, w, projection):
    h, c = lstm(h, c, row, w, np.zeros(3))
    return h @ projection.T, c


def gru(h, row, w, bias):
    (r, z, new), hidden = np.split(row, 3, 1), np.split(h @ w.T + bias, 3, 1)
    z = expit(z + hidden[1])
    return (z * h + (1 - z) * np.tanh(new + expit(r + hidden[0]) * hidden[2]),)


def reset_first_gru(h, row, gates, candidate):
    z, r = np.split(expit(row[:, :6] + h @ gates.T), 2, 1)
    return ((1 - z) * h + z * np.tanh(row[:, 6:] + (r * h) @ candidate.T),)


def loop(step, count, width, lengths, *inputs, reverse=False):
    """Return the row of a cell's loop, which gives the outputs and each final state."""

    def ours(rows, lengths, *inputs):
        histories = getattr(recurrent, step.__name__).loop(rows, lengths, *inputs, reverse=reverse)[:count]
        finals = [recurrent.rnn_final_state(history, reverse=reverse) for history in histories]
        return recurrent.rnn_outputs(histories[0], lengths, reverse=reverse), finals

    def reference(rows, lengths, *inputs):
        state, outputs = inputs[:count], [None] * len(rows)
        for time in range(len(rows))[:: -1 if reverse else 1]:
            goes_on = True if lengths is None else (time < lengths)[:, None]
            state = [np.where(goes_on, *pair) for pair in zip(step(*state, rows[time], *inputs[count:]), state)]
            outputs[time] = state[0] * goes_on
        return np.stack(outputs), state

    return Row(ours, reference, floats(4, 2, width), lengths, *inputs).but(name=step.__name__, derived=False)


def spectral_norm(w, u, v):
    return weights.spectral_norm(w, u, v, axis=1)


test_loops = table(
    loop(simple_rnn, 1, 3, None, STATE, floats(3, 3)),
    loop(lstm, 2, 12, LENGTHS, STATE, STATE, floats(12, 3), floats(9), reverse=True),
    loop(projected_lstm, 2, 12, None, floats(2, 2), STATE, floats(12, 2), floats(2, 3)),
    loop(gru, 1, 9, LENGTHS, STATE, floats(9, 3), floats(9)),
    loop(reset_first_gru, 1, 9, None, STATE, floats(6, 3), floats(3, 3), reverse=True),
)

test_steps = table(
    Row(recurrent.gru.step, gru, STATE, floats(2, 9), floats(9, 3), floats(9)).but(name="gru_step"),
    Row(
        recurrent.rnn_rows,
        lambda x, w, a, b, **_: x.swapaxes(0, 1) @ w.T + a + b,
        floats(2, 4, 3),
        floats(5, 3),
        floats(5),
        floats(5),
        batch_major=True,
    ),
    Row(F.sequence_mask, lambda x, width: (np.arange(width) < x[:, None]).astype(int), LENGTHS, 5),
    Row(
        F.gather_tree,
        lambda *_: np.array([[[2, 2]], [[4, 3]], [[5, 6]]]),
        given([[[1, 2]], [[3, 4]], [[5, 6]]]),
        given([[[0, 0]], [[1, 1]], [[1, 0]]]),
    ),
)

test_weights = table(
    Row(weights.weight_norm, lambda v, g, axis: v * g / np.linalg.norm(v, axis=0), floats(3, 4), floats(4), axis=1),
    Row(spectral_norm, lambda w, u, v: w / (v @ w @ u), floats(3, 4), fixed(floats(4)), fixed(floats(3))),
    Row(
        weights.joint_norm,
        lambda a, b, power: np.sqrt((a * a).sum() + (b * b).sum()),
        floats(3, 4),
        floats(2),
        power=2.0,
    ),
)
