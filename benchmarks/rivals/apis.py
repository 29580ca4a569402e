"""One face for Paddle's API and PyTorch's. Each keeps the layers that a model asks for, and builds its step."""

import contextlib
import sys

RATE = 1e-4


class Api:
    def __init__(self, framework, mode):
        self.framework, self.mode, self.layers = framework, mode, []
        self.nn, self.functional = framework.nn, framework.nn.functional

    def keep(self, layer):
        self.layers.append(layer)
        return layer

    def linear(self, inputs, outputs):
        return self.keep(self.nn.Linear(inputs, outputs))

    def layer_norm(self, width):
        return self.keep(self.nn.LayerNorm(width))

    def embedding(self, rows, width):
        return self.keep(self.nn.Embedding(rows, width))

    def wrap(self, base, container, loss):
        whole = type("Whole", (base,), {"forward": lambda _, *batch: loss(*batch)})()
        whole.parts = container(self.layers)
        return whole


class Paddle(Api):
    """Modes: eager; static, for `jit.to_static`; and fit, for `Model.train_batch`."""

    def __init__(self, mode):
        import paddle

        super().__init__(paddle, mode)
        self.concat, self.permute = paddle.concat, paddle.transpose

    def conv(self, channels, outputs, taps, stride=1, padding=0, groups=1, bias=True):
        return self.keep(self.nn.Conv2D(channels, outputs, taps, stride, padding, 1, groups, bias_attr=bias and None))

    def deconv(self, channels, outputs):
        return self.keep(self.nn.Conv2DTranspose(channels, outputs, 2, 2))

    def batch_norm(self, channels):
        return self.keep(self.nn.BatchNorm2D(channels))

    def lstm(self, inputs, width):
        return self.keep(self.nn.LSTM(inputs, width))

    def cross_entropy(self, logits, labels):
        return self.functional.cross_entropy(logits, labels.unsqueeze(1), axis=1)

    def prepare(self, case):
        """Return the step, and what turns an array into its input."""
        paddle, model = self.framework, self.wrap(self.nn.Layer, self.nn.LayerList, case.loss)
        call = model if self.mode == "eager" or (self.mode == "fit" and case.optimizer) else paddle.jit.to_static(model)
        if case.optimizer is None:
            model.eval()
            return paddle.no_grad()(call), paddle.to_tensor
        optimizer = getattr(paddle.optimizer, case.optimizer.title())(RATE, parameters=model.parameters())
        if self.mode == "fit":
            trainer = paddle.Model(model)
            trainer.prepare(
                optimizer,
                lambda loss: loss,
                amp_configs={"level": "O1", "dtype": "bfloat16"} if case.bfloat16 else None,
            )
            return lambda *batch: trainer.train_batch(list(batch))[0].sum(), paddle.to_tensor
        precision = paddle.amp.auto_cast if case.bfloat16 else lambda **_: contextlib.nullcontext()
        return training_step(
            call, lambda: precision(dtype="bfloat16"), optimizer, optimizer.clear_grad
        ), paddle.to_tensor


class Torch(Api):
    """Both modes, eager and compile, use channels-last images and fused optimizers."""

    def __init__(self, mode):
        import torch

        super().__init__(torch, mode)
        self.concat, self.permute, self.cross_entropy = torch.cat, torch.permute, self.functional.cross_entropy

    def conv(self, channels, outputs, taps, stride=1, padding=0, groups=1, bias=True):
        return self.keep(self.nn.Conv2d(channels, outputs, taps, stride, padding, 1, groups, bias))

    def deconv(self, channels, outputs):
        return self.keep(self.nn.ConvTranspose2d(channels, outputs, 2, 2))

    def batch_norm(self, channels):
        return self.keep(self.nn.BatchNorm2d(channels))

    def lstm(self, inputs, width):
        return self.keep(self.nn.LSTM(inputs, width, batch_first=True))

    def prepare(self, case):
        torch = self.framework
        model = self.wrap(self.nn.Module, self.nn.ModuleList, case.loss).to(memory_format=torch.channels_last)
        call = torch.compile(model) if self.mode == "compile" else model

        def tensor(array):
            return torch.tensor(array).to(
                memory_format=torch.channels_last if array.ndim == 4 else torch.preserve_format
            )

        if case.optimizer is None:
            model.eval()
            return torch.no_grad()(call), tensor
        kind, options = (torch.optim.Adam, {}) if case.optimizer == "adam" else (torch.optim.SGD, {"momentum": 0.9})
        optimizer = kind(model.parameters(), RATE, fused=True, **options)
        return training_step(
            call, lambda: torch.autocast("cpu", enabled=case.bfloat16), optimizer, optimizer.zero_grad
        ), tensor


def training_step(call, precision, optimizer, clear):
    def step(*batch):
        with precision():
            loss = call(*batch)
        loss.backward()
        optimizer.step()
        clear()
        return loss.detach()

    return step


def load(framework, mode):
    if framework == "oarlock":
        from oarlock import paddle

        sys.modules["paddle"] = paddle
    return (Torch if framework == "torch" else Paddle)(mode)
