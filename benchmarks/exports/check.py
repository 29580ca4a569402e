"""Checks that models pass between real Paddle, Oarlock and onnxruntime, and still give the same outputs.

    python benchmarks/exports/check.py FOLDER --paddle1 PYTHON --paddle2 PYTHON --paddle3 PYTHON [--only NAME...]

Each PYTHON has that generation of real Paddle, and may be left out. Exports that are already in FOLDER are used again.

    open   Paddle exports each model, and Oarlock's predictor runs it.
    onnx   `oarlock export` converts those files, and onnxruntime runs them.
    save   Oarlock's `jit.save` writes each model, and the predictors of Paddle 2 and 3 run it.
    rows   Paddle 2 and 3 export each row of the tests' operator table, and Oarlock's predictor runs it.
    table  Oarlock saves each of those rows, and the predictors of Paddle 2 and 3 run it, and so does onnxruntime.

The last two run only if `--checks` names them.

A gap is the largest difference from the outputs of whoever saved the model, over the larger of 1 and their magnitude.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
TOLERANCE = 1e-4
REFUSED = "refused, with its reasons"
CHECKS = ["open", "onnx", "save", "rows", "table"]


def predict(inference, folder, io):
    programs = [path for path in (folder / "model.pdmodel", folder / "model.json") if path.exists()]
    params = folder / "model.pdiparams"
    config = inference.Config(*map(str, [programs[0], params if params.exists() else ""] if programs else [folder]))
    config.disable_glog_info()
    predictor = inference.create_predictor(config)
    for _ in range(2):  # The first run must leave nothing behind.
        for name in predictor.get_input_names():
            predictor.get_input_handle(name).copy_from_cpu(io[name])
            if "offsets" in io:
                predictor.get_input_handle(name).set_lod([io["offsets"].tolist()])
        predictor.run()
    return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]


def on_oarlock(folder, io):
    from oarlock.paddle import inference

    return predict(inference, folder, io)


def on_paddle(folder, io):
    from paddle import disable_signal_handler, inference

    disable_signal_handler()  # It can hang after a crash.

    return predict(inference, folder, io)


def on_onnxruntime(folder, io):
    import onnxruntime

    from oarlock.cli.main import main

    source = folder if (folder / "__model__").exists() else folder / "model"
    if main(["export", str(source), str(folder / "model.onnx")]):
        raise ValueError(REFUSED)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(str(folder / "model.onnx"), options)
    wanted = [y.name for y in session.get_outputs() if "offsets" not in y.name]
    return session.run(wanted, {x.name: io[x.name if x.name in io else "offsets"] for x in session.get_inputs()})


def gap(runner, folder):
    io = np.load(folder / "io.npz")
    found, wanted = globals()[runner](folder, io), [io[name] for name in io.files if name.startswith("y")]
    if [y.shape for y in found] != [y.shape for y in wanted]:
        raise ValueError(f"the shapes are {[y.shape for y in found]}, not {[y.shape for y in wanted]}")
    return max(map(distance, found, wanted))


def distance(found, wanted):
    differs = (found != wanted) & ~(np.isnan(found) & np.isnan(wanted))
    errors = np.nan_to_num(np.abs(found[differs] * 1.0 - wanted[differs]), nan=np.inf)
    return float(errors.max(initial=0) / np.abs(wanted[np.isfinite(wanted)] * 1.0).max(initial=1))


def report_gaps(runner, folders):
    for folder in folders:
        try:
            result = gap(runner, Path(folder))
        except Exception as error:
            result = " ".join(str(error).split())[-300:]
        print("gap", json.dumps([folder, result]), flush=True)


def compare(title, python, runner, folders):
    """Run the models in one child, or in more if it dies. Return how many go wrong."""
    results = {}
    while waiting := [str(folder) for folder in folders if str(folder) not in results]:
        done = subprocess.run([python, __file__, "--run", runner, *waiting], capture_output=True, text=True)
        results.update(json.loads(line[4:]) for line in done.stdout.splitlines() if line.startswith("gap "))
        if unfinished := [folder for folder in waiting if folder not in results]:
            results[unfinished[0]] = f"the process died, with status {done.returncode}"
    gaps = [result for result in results.values() if isinstance(result, float) and result <= TOLERANCE]
    print(f"{title}: {len(gaps)} of {len(results)} match, with gaps of up to {max(gaps, default=0):.0e}", flush=True)
    for folder, result in results.items():
        if result not in gaps:
            print(f"  {Path(folder).name}: {result}", flush=True)
    return len(results) - len(gaps) - list(results.values()).count(REFUSED)


def exported(command, script, folder, names):
    if not folder.exists():
        subprocess.run([*command, str(HERE / script), str(folder), *names], stderr=subprocess.DEVNULL, check=True)
    return sorted(path for path in folder.iterdir() if not names or {path.name, path.name.split("-")[0]} & set(names))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    for generation in "123":
        parser.add_argument(f"--paddle{generation}", metavar="PYTHON")
    parser.add_argument("--only", nargs="+", default=[], metavar="NAME")
    parser.add_argument("--checks", nargs="+", default=CHECKS[:3], choices=CHECKS)
    args, failures = parser.parse_args(), 0
    for name, python in [(name, python) for name, python in vars(args).items() if "paddle" in name and python]:
        script = "programs.py" if name == "paddle1" else "layers.py"
        for check, runner in (("open", "on_oarlock"), ("onnx", "on_onnxruntime")):
            if check in args.checks:
                folders = exported([python], script, args.folder / name, args.only)
                failures += compare(f"{check}, from {name}", sys.executable, runner, folders)
        if "save" in args.checks and name != "paddle1":
            for script, release in (("layers.py", "3.3"), ("programs.py", "1.8")):
                ours = [sys.executable, "-m", "oarlock", "run", "--paddle", release]
                folders = exported(ours, script, args.folder / f"oarlock-{release}", args.only)
                failures += compare(f"save, of {script}, for {name}", python, "on_paddle", folders)
        if "rows" in args.checks and name != "paddle1":
            folders = exported([python], "their_operators.py", args.folder / f"rows-{name}", args.only)
            failures += compare(f"rows, from {name}", sys.executable, "on_oarlock", folders)
    if "table" in args.checks:
        folders = exported([sys.executable], "operators.py", args.folder / "table", args.only)
        failures += compare("table, in onnxruntime", sys.executable, "on_onnxruntime", folders)
        for name in ("paddle2", "paddle3"):
            if python := vars(args)[name]:
                failures += compare(f"table, for {name}", python, "on_paddle", folders)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(report_gaps(sys.argv[2], sys.argv[3:]) if sys.argv[1:2] == ["--run"] else main())
