"""Fine-tune a PaddleClas backbone on a folder of images, resume it, and export it.

    pip install paddleclas==2.6.0
    oarlock run finetune_clas.py WORK_FOLDER

The images are drawn here. PaddleClas's wheel has transforms and checkpoint helpers, but no datasets, losses or trainer.
"""

import sys
from pathlib import Path

import numpy as np
import paddle
from paddleclas.deploy.python.preprocess import NormalizeImage, ResizeImage, ToCHWImage
from paddleclas.ppcls.arch.backbone import PPLCNet_x0_25
from paddleclas.ppcls.utils import logger, save_load
from PIL import Image

work = Path(sys.argv[1])
logger.init_logger()
rng = np.random.default_rng(0)
for number in range(48):
    pixels = rng.integers(0, 128, (40, 48, 3), dtype=np.uint8)
    pixels[..., number % 3] += 100
    (folder := work / "images" / ("red", "green", "blue")[number % 3]).mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(folder / f"{number}.png")
steps = [np.asarray, ResizeImage(size=32), NormalizeImage(order="hwc"), ToCHWImage()]
images = paddle.vision.DatasetFolder(str(work / "images"), transform=paddle.vision.transforms.Compose(steps))
paddle.save(PPLCNet_x0_25(class_num=3).state_dict(), str(work / "pretrained.pdparams"))
loss = paddle.nn.CrossEntropyLoss()


def train(last_epoch, checkpoint=None):
    net = PPLCNet_x0_25(class_num=3, pretrained=str(work / "pretrained"))
    rate = paddle.optimizer.lr.CosineAnnealingDecay(0.01, 48)
    optimizer = paddle.optimizer.Momentum(rate, parameters=net.parameters(), weight_decay=1e-5)
    resumed = save_load.init_model({"checkpoints": checkpoint}, net, [optimizer], loss) or {"epoch": 0}
    for epoch in range(resumed["epoch"] + 1, last_epoch + 1):
        paddle.seed(epoch)
        for x, y in paddle.io.DataLoader(images, batch_size=8, shuffle=True):
            loss(net(x), y).backward()
            optimizer.step()
            optimizer.clear_grad()
            rate.step()
        save_load.save_model(net, [optimizer], {"epoch": epoch}, str(work), prefix=f"epoch_{epoch}", loss=loss)
    net.eval()
    return net


whole = train(8)
resumed = train(8, str(work / "epoch_4"))
x, y = next(iter(paddle.io.DataLoader(images, batch_size=48)))
np.testing.assert_array_equal(resumed(x), whole(x))
paddle.jit.save(whole, str(work / "inference"), [paddle.static.InputSpec([None, 3, 32, 32])])
np.testing.assert_array_equal(paddle.jit.load(str(work / "inference"))(x), whole(x))
print(f"accuracy {(whole(x).argmax(1) == y).numpy().mean():.2f}; the resumed run and the export give the same bits")
