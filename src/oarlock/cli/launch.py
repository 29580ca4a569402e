"""`oarlock launch`: runs a program as a job of several ranks, each under `oarlock run`."""

import argparse
import os
import shlex
import sys

from oarlock.backends import launcher


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-n", "--ranks", type=int, required=True, help="how many processes train together")
    parser.add_argument("--hosts", default="", help="machines to run on, as a,b or a:4,b:2 (default: this one)")
    parser.add_argument("--mpi-args", default="", help="more options for mpiexec, as in --mpi-args='-iface eth1'")
    parser.add_argument("--paddle", metavar="RELEASE", help="as for `oarlock run`")
    parser.add_argument("-m", dest="is_module", action="store_true", help="the program is a module")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="a script and its arguments")


def run(args: argparse.Namespace) -> int:
    own = ["--paddle", args.paddle] if args.paddle else []
    try:
        if not args.program:
            raise ValueError("name a script to run.")
        if not args.is_module and not os.path.exists(args.program[0]):
            raise ValueError(f"there is no file called {args.program[0]}.")
        arguments = ["-m", "oarlock", "run", *own, *["-m"] * args.is_module, *args.program]
        hosts = args.hosts.split(",") if args.hosts else []
        command = launcher.command(arguments, args.ranks, hosts, shlex.split(args.mpi_args))
    except (ValueError, RuntimeError) as error:
        print(f"oarlock launch: {error}", file=sys.stderr)
        return 2
    os.execv(command[0], command)
