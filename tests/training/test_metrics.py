import numpy as np
import pytest
import scipy.stats

from oarlock import paddle

metric = paddle.metric
SCORES = [[0.1, 0.7, 0.2], [0.5, 0.3, 0.2], [0.4, 0.4, 0.2], [float("nan")] * 3]


@pytest.mark.parametrize("labels", [[1, 1, 1, 0], [[1], [1], [1], [0]], np.eye(3, dtype="float32")[[1, 1, 1, 0]]])
def test_accuracy_takes_each_form_of_label_and_gives_nan_no_credit(labels):
    accuracy = metric.Accuracy(topk=(1, 2))
    accuracy.update(accuracy.compute(paddle.to_tensor(SCORES), paddle.to_tensor(labels)))
    assert (accuracy.name(), accuracy.accumulate()) == (["acc_top1", "acc_top2"], [0.25, 0.75])
    assert metric.accuracy(paddle.to_tensor(SCORES), paddle.to_tensor(labels), k=2).item() == 0.75
    accuracy.reset()
    assert accuracy.accumulate() == [0, 0]


def test_binary_metrics_accumulate_over_batches():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, (200, 1))
    scores = (rng.random((200, 1)) + 0.3 * labels) / 1.3
    chosen, positive = scores > 0.5, labels == 1
    wins = scipy.stats.mannwhitneyu(scores[positive], scores[~positive]).statistic
    for each, expected in (
        (metric.Precision(), positive[chosen].mean()),
        (metric.Recall(), chosen[positive].mean()),
        (metric.Auc(), wins / positive.sum() / (~positive).sum()),
    ):
        for part in (slice(50), slice(50, None)):
            each.update(scores[part], paddle.to_tensor(labels[part]))
        assert each.accumulate() == pytest.approx(expected, abs=1e-3)


def test_bad_input():
    with pytest.raises(ValueError, match="do not go with"):
        metric.accuracy(paddle.to_tensor(SCORES), paddle.to_tensor([1, 2]))
    with pytest.raises(ValueError, match="probabilities"):
        metric.Auc().update(np.array([[3.0, -2.0]]), np.array([1]))
