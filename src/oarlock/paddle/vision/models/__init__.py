"""Image classifiers with Paddle's state-dict keys."""

from oarlock.paddle.vision.models.lenet import LeNet
