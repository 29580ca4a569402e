"""Bad calls made from the operator table, in every mode. Usage: python benchmarks/faults/calls.py [-k REGEX] [-v]"""

import argparse
import collections
import itertools
import random
import re
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tests"))

import bad_calls as generator


def make_calls(count: int, first: int = 0, pattern: str = "", verbose: bool = False) -> tuple[int, str]:
    """Go round the rows that match, print each call that does harm, and return their number and a summary."""
    labels = [label for label in generator.all_rows() if re.search(pattern, label)]
    if not labels:
        raise SystemExit(f"no row matches {pattern!r}")
    random.Random(first).shuffle(labels)
    calls = (generator.Call(label, number) for number in itertools.count(first) for label in labels)
    verdicts = collections.Counter[str]()
    for outcome in generator.run(list(itertools.islice(calls, count))):
        verdicts[outcome.verdict] += 1
        if verbose or outcome.verdict not in generator.PASSES:
            print(outcome, flush=True)
    summary = ", ".join(f"{verdict}: {number}" for verdict, number in verdicts.most_common())
    return count - sum(verdicts[verdict] for verdict in generator.PASSES), f"{len(labels)} rows; {summary}"


def bad_calls(folder: Path, count: int, rng: random.Random) -> tuple[int, str]:
    return make_calls(count, first=rng.randrange(1 << 20))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=5000)
    parser.add_argument("--first", type=int, default=0, help="the number of each row's first call, which is its seed")
    parser.add_argument("-k", default="", metavar="REGEX", help="only the rows whose labels match")
    parser.add_argument("-v", "--verbose", action="store_true", help="print the calls that pass too")
    options = parser.parse_args()
    failures, remark = make_calls(options.calls, options.first, options.k, options.verbose)
    print(f"{options.calls} calls, {failures} failed; {remark}")
    sys.exit(failures > 0)
