"""The `oarlock` command: picks a subcommand and hands it the remaining arguments."""

import argparse
import importlib
import sys
from collections.abc import Sequence

import oarlock
from oarlock.cli import run

# Each is a module of this package.
# But for `run` and `explain`, each has `add_arguments(parser)` and `run(args)`.
COMMANDS = {
    "run": "run a Python program with `paddle` meaning Oarlock",
    "explain": "run a Python program, and write a page on the kernels, time and memory of its steps",
    "doctor": "show what this machine offers, and test the kernels on it",
    "cache": "show or clear the compiled kernels and plans on disk",
    "launch": "run a program on several ranks, which train together over MPI",
    "demo": "train, evaluate and use a digit classifier",
    "check": "list the Paddle names that a project uses and Oarlock lacks, and the release that fits",
    "export": "convert a saved model to ONNX, or its weights to safetensors",
    "inspect": "show what a checkpoint or a saved model holds, and whether Oarlock can run it",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="oarlock", description=oarlock.__doc__)
    parser.add_argument("--version", action="version", version=f"oarlock {oarlock.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    parsers = {name: commands.add_parser(name, help=text, description=text) for name, text in COMMANDS.items()}
    name = parser.parse_args(words[:1]).command
    try:
        if name in ("run", "explain"):
            run.launch(parsers[name], words[1:], explains=name == "explain")
        # Imported only now, because a command may load the whole framework.
        command = importlib.import_module(f"oarlock.cli.{name}")
        command.add_arguments(parsers[name])
        return command.run(parsers[name].parse_args(words[1:]))
    except KeyboardInterrupt:
        return 130
