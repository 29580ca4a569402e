"""A few hand-written training steps of ResNet-50 on random images, each compiled to one plan.

oarlock explain examples/resnet50_step.py
"""

import paddle

import oarlock

net = paddle.vision.models.resnet50()
optimizer = paddle.optimizer.Momentum(0.001, parameters=net.parameters())


@oarlock.compile
def step(images, labels):
    loss = paddle.nn.functional.cross_entropy(net(images), labels)
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    return loss


images, labels = paddle.rand([8, 3, 224, 224]), paddle.randint(0, 1000, [8])
for _ in range(6):
    loss = step(images, labels)
    print(f"loss {loss.item():.3f}")
