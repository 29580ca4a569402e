"""Rewrite the coverage table of docs/compatibility.md.

    python tools/api_coverage.py PYTHON_WITH_PADDLE [--missing]

Real Paddle lists its public names, which are each module's `__all__` and the attributes of Tensor and Layer. A name
counts if it resolves in Oarlock. `--missing` prints the others instead.
"""

import argparse
import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path

from oarlock.cli.check import first_missing

PAGE = Path(__file__).parents[1] / "docs" / "compatibility.md"
SECTION = re.compile(r"(?<=<!-- coverage -->\n).*?(?=<!-- /coverage -->)", re.DOTALL)
# Modules that get a row of their own, apart from their parents.
SPLIT = (
    "nn.functional",
    "nn.initializer",
    "optimizer.lr",
    "static.nn",
    "vision.models",
    "vision.ops",
    "vision.transforms",
)
LISTING = """
import json, sys, paddle
modules = {name: module for name, module in sys.modules.items() if name.partition(".")[0] == "paddle"}
def is_public(path):
    parent, _, name = path.rpartition(".")
    return not parent or (name[0] != "_" and name not in ("base", "pir", "tensor", "cinn") and is_public(parent))
listed = {name: list(getattr(module, "__all__", ())) for name, module in modules.items() if is_public(name)}
listed |= {"paddle.Tensor": dir(paddle.Tensor), "paddle.nn.Layer": dir(paddle.nn.Layer)}
names = {f"{home}.{name}" for home, own in listed.items() for name in own if name[0] != "_"}
print(json.dumps([paddle.__version__, sorted(names)]))
"""


def row_of(name: str) -> str:
    home = name.split(".")[1:-1]
    return ".".join(["paddle", *home[: 2 if ".".join(home[:2]) in (*SPLIT, "nn.Layer") else 1]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python")
    parser.add_argument("--missing", action="store_true")
    args = parser.parse_args()
    version, names = json.loads(subprocess.check_output([args.python, "-c", LISTING]).splitlines()[-1])
    if args.missing:
        print(*filter(first_missing, names), sep="\n")
        return
    found = defaultdict(list)
    for name in names:
        found[f"`{row_of(name)}`"].append(not first_missing(name))
    rows = {
        **dict(sorted(found.items(), key=lambda row: row[0].strip("`"))),
        "All": [x for row in found.values() for x in row],
    }
    table = [f"| Module | Names in Paddle {version} | In Oarlock | Share |", "| --- | ---: | ---: | ---: |"]
    table += [f"| {title} | {len(row)} | {sum(row)} | {100 * sum(row) // len(row)}% |" for title, row in rows.items()]
    PAGE.write_text(SECTION.sub("\n".join(table) + "\n", PAGE.read_text()))


if __name__ == "__main__":
    main()
