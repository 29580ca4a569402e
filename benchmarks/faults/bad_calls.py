"""Make bad calls from the operator table in every mode, and count the crashes, hangs and wrong answers.

python benchmarks/faults/bad_calls.py [--calls 5000] [-k REGEX]
"""

import argparse
import collections
import itertools
import re
import sys
from pathlib import Path

# In this folder's place, since the generator has the same name as this script.
sys.path[0] = str(Path(__file__).parents[2] / "tests")

import bad_calls


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--calls", type=int, default=5000)
    parser.add_argument("-k", default="", metavar="REGEX", help="only the rows whose labels match")
    parser.add_argument("-v", "--verbose", action="store_true", help="print the calls that pass too")
    options = parser.parse_args()
    labels = [label for label in bad_calls.all_rows() if re.search(options.k, label)]
    if not labels:
        parser.error(f"no row matches {options.k!r}")
    calls = (bad_calls.Call(label, number) for number in itertools.count() for label in labels)
    verdicts = collections.Counter[str]()
    for outcome in bad_calls.run(list(itertools.islice(calls, options.calls))):
        verdicts[outcome.verdict] += 1
        if options.verbose or outcome.verdict not in bad_calls.PASSES:
            print(outcome, flush=True)
    print(
        f"{options.calls} calls on {len(labels)} rows:", ", ".join(f"{n} {kind}" for kind, n in verdicts.most_common())
    )
    return int(not verdicts.keys() <= set(bad_calls.PASSES))


if __name__ == "__main__":
    sys.exit(main())
