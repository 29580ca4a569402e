"""Times one model on one framework, in this process: `measure.py FRAMEWORK MODE MODEL SECONDS`."""

import itertools
import json
import resource
import statistics
import sys
import time

import apis
from models import CASES

WARM_UP = 2


def main(framework, mode, name, seconds):
    api = apis.load(framework, mode)
    case = CASES[name](api)
    step, tensor = api.prepare(case)
    batches, times = [list(map(tensor, batch)) for batch in case.batches], []
    for batch in batches if len(batches) > 1 else itertools.repeat(batches[0]):
        start = time.perf_counter()
        float(step(*batch))
        times.append(time.perf_counter() - start)
        if len(batches) == 1 and len(times) >= WARM_UP + 3 and sum(times[WARM_UP:]) > float(seconds):
            break
    # When every batch is new, what a new shape costs is part of the result.
    typical = (statistics.median if len(batches) == 1 else statistics.mean)(times[WARM_UP:])
    print(json.dumps([typical, times[0], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]))


if __name__ == "__main__":
    main(*sys.argv[1:])
