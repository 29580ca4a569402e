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


def shares_of_peak(step, batches, seconds):
    """Count the work that the kernels really do, so that Winograd's savings earn no credit."""
    from oarlock.backends.cpu import peak, timing

    with timing.timed() as samples:
        for batch in batches:
            float(step(*batch))
    seconds *= len(batches)
    return {
        "arithmetic": sum(sample.flops for sample in samples) / seconds / peak.peak_flops(),
        "bandwidth": sum(sample.traffic for sample in samples) / seconds / peak.peak_bandwidth(),
    }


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
    lap = {"step": typical, "first": times[0], "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}
    print(json.dumps(lap | (shares_of_peak(step, batches[-len(times) + WARM_UP :], typical) if mode == "fit" else {})))


if __name__ == "__main__":
    main(*sys.argv[1:])
