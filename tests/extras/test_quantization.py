import pytest
from numpy.testing import assert_allclose

from oarlock import paddle
from oarlock.paddle import nn, quantization
from oarlock.paddle.nn import quant


@pytest.mark.parametrize("group", [-1, 4])
@pytest.mark.parametrize(("kind", "levels"), [("int8", 127), ("int4", 7)])
def test_quantized_weights_are_within_half_a_level(kind, levels, group):
    weight, x, algo = paddle.uniform([8, 6]), paddle.randn([3, 8]), f"weight_only_{kind}"
    packed, scale = quant.weight_quantize(weight, algo, group_size=group)
    assert (packed.shape, packed.dtype) == ([6 if kind == "int8" else 3, 8], paddle.int8)
    restored = quant.weight_dequantize(packed, scale, algo, "float32")
    assert_allclose(restored, weight, atol=0.501 / levels)
    assert_allclose(quant.weight_only_linear(x, packed, None, scale, kind), x @ restored, atol=1e-5)


def test_an_outlier_does_not_coarsen_the_other_features():
    x = paddle.to_tensor([[0.1, -0.2, 500.0]])
    packed, scale = quant.weight_quantize(paddle.eye(3), "llm.int8")
    assert_allclose(quant.llm_int8_linear(x, packed, weight_scale=scale), x, rtol=0.01)


def test_the_config_chooses_layers_and_convert_keeps_the_results():
    model = nn.Sequential(nn.Conv2D(1, 2, 3), nn.Flatten(), quant.Stub(), nn.Linear(8, 2))
    quanter, config = quantization.quanters.FakeQuanterWithAbsMaxObserver(), quantization.QuantConfig(None, None)
    config.add_type_config([nn.Conv2D, quant.Stub], quanter, quanter)
    scheme, x = quantization.QAT(config), paddle.uniform([2, 1, 4, 4], min=-0.5, max=0.5)
    trained = scheme.quantize(model)
    assert [type(layer).__name__ for layer in trained] == ["QuantedConv2D", "Flatten", "QuanterStub", "Linear"]
    trained(x).sum().backward()
    assert trained[0].weight.grad.any() and model[0].weight.grad is None
    trained.eval()
    fixed = scheme.convert(trained)
    assert (fixed[0].weight == fixed[0].weight.round()).all()
    assert_allclose(fixed(x), trained(x), atol=0.05)
    with pytest.raises(ValueError, match="train"):
        scheme.quantize(trained)
