"""Fine-tune a PaddleNLP encoder with PaddleNLP's own Trainer, resume it, and export it.

    pip install paddlenlp==2.8.1
    oarlock run finetune_nlp.py WORK_FOLDER

The reviews, the vocabulary and a small ERNIE to start from are made here.
"""

import sys
from pathlib import Path

import numpy as np
import paddle
from paddlenlp.data import DataCollatorWithPadding
from paddlenlp.datasets import load_dataset
from paddlenlp.trainer import Trainer, TrainingArguments
from paddlenlp.transformers import ErnieConfig, ErnieForSequenceClassification, ErnieModel, ErnieTokenizer, export_model

work = Path(sys.argv[1])
(base := work / "base").mkdir(parents=True, exist_ok=True)
rng, filler = np.random.default_rng(0), "the film plot cast was is very quite".split()
reviews = [[*rng.choice(filler, rng.integers(2, 7)), ("dull", "fine")[number % 2]] for number in range(64)]
(work / "reviews.tsv").write_text("".join(f"{' '.join(rng.permutation(r))}\t{int('fine' in r)}\n" for r in reviews))
(base / "vocab.txt").write_text("\n".join(["[PAD]", "[CLS]", "[SEP]", "[MASK]", "[UNK]", "dull", "fine", *filler]))
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
ErnieModel(ErnieConfig(vocab_size=15, max_position_embeddings=16, **sizes)).save_pretrained(str(base))
tokenizer = ErnieTokenizer(str(base / "vocab.txt"))


def read(path):
    for line in path.read_text().splitlines():
        text, label = line.split("\t")
        yield {**tokenizer(text), "labels": int(label)}


def train(checkpoint=None):
    paddle.seed(0)
    model = ErnieForSequenceClassification.from_pretrained(str(base), num_labels=2)
    options = {"max_steps": 80, "save_steps": 40, "logging_steps": 20, "learning_rate": 3e-3, "disable_tqdm": True}
    trainer = Trainer(
        model,
        args=TrainingArguments(str(work / "run"), device="cpu", report_to="none", **options),
        data_collator=DataCollatorWithPadding(tokenizer),
        train_dataset=data,
        tokenizer=tokenizer,
        compute_metrics=lambda found: {"accuracy": (found.predictions.argmax(1) == found.label_ids).mean()},
    )
    trainer.train(checkpoint)
    return trainer


data = load_dataset(read, path=work / "reviews.tsv", lazy=False)
whole, resumed = train().predict(data), (trainer := train(str(work / "run/checkpoint-40"))).predict(data)
# The Trainer does not save the order of its batches, so a resumed run only comes close to the whole one.
gap = abs(whole.predictions - resumed.predictions).max()
export_model(trainer.model, [paddle.static.InputSpec([None, None], "int64")], str(work / "export"))
tokens = paddle.to_tensor([data[0]["input_ids"]])
np.testing.assert_array_equal(paddle.jit.load(str(work / "export/model"))(tokens), trainer.model(tokens))
print(f"accuracy {resumed.metrics['test_accuracy']:.2f}; resuming moves logits by {gap:.3f}; the export is exact")
