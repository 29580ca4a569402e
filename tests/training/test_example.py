import gzip
import struct
import subprocess
import sys
from pathlib import Path

from oarlock.cli import demo_data

EXAMPLE = Path(__file__).parents[2] / "examples" / "fashion_mnist.py"


def test_the_example_trains_exports_and_serves(tmp_path):
    for stem, split, count in zip(("train", "t10k"), demo_data.load(), (768, 128)):
        for kind, array in (("images-idx3", split.images[:count]), ("labels-idx1", split.labels[:count])):
            header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
            (tmp_path / f"{stem}-{kind}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes(), 1))
    command = [sys.executable, "-m", "oarlock", "run", EXAMPLE, "--data", tmp_path, "--epochs", "3"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert float(output.split("Test accuracy: ")[1].split("%")[0]) > 30
    assert output.count("Served: ") == 5
