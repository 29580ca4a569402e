"""Trains or fine-tunes a small CNN on Fashion-MNIST, exports it, and serves the export.

    oarlock run examples/fashion_mnist.py --data /usr/share/datasets/fashion-mnist

Stop it in any way, and the same command carries on to the result of an unbroken run.
"""

import argparse
from pathlib import Path

import numpy as np
import paddle
from paddle import nn
from paddle.vision import transforms

BATCH = 64
CLASSES = ["T-shirt", "trousers", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot"]


def load(folder, mode, *augmentation):
    """Read the IDX files in `folder`, or download them if it is None."""
    stem = f"{folder}/{'train' if mode == 'train' else 't10k'}"
    files = [f"{stem}-images-idx3-ubyte.gz", f"{stem}-labels-idx1-ubyte.gz"] if folder else []
    steps = [*augmentation, transforms.ToTensor(), transforms.Normalize([0.29], [0.35])]
    return paddle.vision.datasets.FashionMNIST(*files, mode=mode, transform=transforms.Compose(steps), backend="pil")


def block(before, after):
    return nn.Sequential(nn.Conv2D(before, after, 3, padding=1), nn.BatchNorm2D(after), nn.ReLU(), nn.MaxPool2D(2))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", help="a folder with the four gzipped IDX files (default: download them)")
    parser.add_argument("--out", type=Path, default=Path("fashion"), help="where checkpoints, logs and the export go")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--weights", help="a .pdparams file to fine-tune, such as an earlier run's best_model.pdparams")
    parser.add_argument("--rate", type=float, default=2e-3, help="the first learning rate (default: %(default)s)")
    args = parser.parse_args()

    paddle.seed(0)
    augmented = load(args.data, "train", transforms.RandomCrop(28, padding=2), transforms.RandomHorizontalFlip())
    # The last twelfth of the training images decides when to stop, so the test images stay unseen.
    cut = len(augmented) * 11 // 12
    train = paddle.io.Subset(augmented, range(cut))
    validation = paddle.io.Subset(load(args.data, "train"), range(cut, len(augmented)))
    test = load(args.data, "test")

    net = nn.Sequential(block(1, 32), block(32, 64), nn.Flatten(), nn.Dropout(0.2), nn.Linear(64 * 7 * 7, 10))
    if args.weights:
        net.set_state_dict(paddle.load(args.weights))
    rate = paddle.optimizer.lr.CosineAnnealingDecay(args.rate, args.epochs * -(-cut // BATCH))
    model = paddle.Model(net, paddle.static.InputSpec([None, 1, 28, 28], name="image"))
    optimizer = paddle.optimizer.AdamW(rate, parameters=net.parameters())
    model.prepare(optimizer, nn.CrossEntropyLoss(), paddle.metric.Accuracy())
    callbacks = [paddle.callbacks.EarlyStopping("acc", patience=3), paddle.callbacks.TensorBoard(args.out / "log")]
    try:
        history = model.fit(
            train, validation, BATCH, args.epochs, verbose=1, save_dir=args.out, callbacks=callbacks, resume=True
        )
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    print("Validation accuracy by epoch:", *[f"{accuracy:.2%}" for accuracy in history["eval_acc"]])

    model.load(args.out / "best_model")
    print(f"Test accuracy: {model.evaluate(test, BATCH, verbose=0)['acc']:.2%}")
    model.save(args.out / "export", training=False)

    config = paddle.inference.Config(f"{args.out}/export.pdmodel", f"{args.out}/export.pdiparams")
    images, labels = zip(*[test[index] for index in range(5)])
    (scores,) = paddle.inference.create_predictor(config).run([paddle.stack(images)])
    for guess, label in zip(scores.numpy().argmax(1), np.ravel(labels)):
        print(f"Served: {CLASSES[guess]:9} Label: {CLASSES[label]}")


if __name__ == "__main__":
    main()
