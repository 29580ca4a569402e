"""Fine-tune a PaddleSeg model with PaddleSeg's own trainer, resume it, and export it.

    pip install paddleseg==2.8.0
    oarlock run --paddle 2.4 finetune_seg.py WORK_FOLDER

The images are drawn here. The trainer indexes a scalar loss, so it needs a release in which that has shape [1].
"""

import sys
from pathlib import Path

import numpy as np
import paddle
from paddleseg import core, datasets, models, transforms
from paddleseg.deploy.export import WrappedModel
from PIL import Image

work = Path(sys.argv[1])
work.mkdir(parents=True, exist_ok=True)
rng = np.random.default_rng(0)
for number in range(16):
    label = np.zeros((64, 64), np.uint8)
    top, left = rng.integers(0, 32, 2)
    label[top : top + 32, left : left + 32] = 1
    Image.fromarray(rng.integers(0, 100, (64, 64, 3), dtype=np.uint8) + 150 * label[..., None]).save(
        work / f"{number}.jpg"
    )
    Image.fromarray(label).save(work / f"{number}.png")
(listing := work / "files.txt").write_text("".join(f"{number}.jpg {number}.png\n" for number in range(16)))
files = {"dataset_root": str(work), "num_classes": 2, "train_path": str(listing), "val_path": str(listing)}
training = datasets.Dataset(
    mode="train", transforms=[transforms.RandomHorizontalFlip(), transforms.Normalize()], **files
)
validation = datasets.Dataset(mode="val", transforms=[transforms.Normalize()], **files)
paddle.save(models.PPHumanSegLite(2).state_dict(), str(work / "pretrained.pdparams"))


def train(iters, checkpoint=None):
    model = models.PPHumanSegLite(2, pretrained=str(work / "pretrained.pdparams"))
    rate = paddle.optimizer.lr.PolynomialDecay(0.05, 60, power=0.9)
    optimizer = paddle.optimizer.Momentum(rate, parameters=model.parameters(), weight_decay=4e-5)
    losses = {"types": [models.losses.CrossEntropyLoss()], "coef": [1]}
    options = {"iters": iters, "batch_size": 4, "save_interval": 30, "resume_model": checkpoint, "losses": losses}
    core.train(model, training, validation, optimizer, str(work), **options)
    assert rate.last_epoch == iters
    return model


train(30)
model = train(60, str(work / "iter_30"))
overlap = core.evaluate(model, validation, print_detail=False)[0]
wrapped, x = WrappedModel(model, "softmax"), paddle.to_tensor(validation[0]["img"][None, :, :48])
wrapped.eval()
paddle.jit.save(wrapped, str(work / "inference"), [paddle.static.InputSpec([None, 3, None, None])])
np.testing.assert_array_equal(np.squeeze(paddle.jit.load(str(work / "inference"))(x)), np.squeeze(wrapped(x)))
print(f"mIoU {overlap:.2f} after resuming; the export gives the same bits")
