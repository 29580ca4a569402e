"""`oarlock run`: become the Python interpreter, with a start-up hook that redirects `paddle`.

Python itself then runs the program, so arguments, tracebacks, signals and exit codes need no imitation.
"""

import argparse
import os
import runpy
import sys
from collections.abc import MutableMapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from oarlock.backends import world
from oarlock.cli import dialect, redirect, removed_names

_STARTUP = Path(__file__).with_name("startup")
_USAGE = "%(prog)s [--paddle RELEASE] [python options] (script | -m module | -c code) [args ...]"


class _Program(NamedTuple):
    """Python's command line, up to the program's own arguments."""

    switches: str  # the one-letter options that take no value
    kind: str  # "script", "m" or "c"
    target: str


def launch(parser: argparse.ArgumentParser, words: list[str], explains: bool = False) -> NoReturn:
    """Replace this process with Python running `words`, less Oarlock's own options."""
    releases = _releases()
    variable, names = releases["VARIABLE"], list(releases["RELEASES"])
    parser.usage = _USAGE.replace("[--paddle", "[--page FILE] [--paddle") if explains else _USAGE
    if explains:
        parser.add_argument(
            "--page", default="explain.html", metavar="FILE", help="where to write (default: %(default)s)"
        )
    parser.add_argument(
        "--paddle",
        choices=names,
        help=f"the release of Paddle to imitate (default: {releases['DEFAULT']}, or older if the program uses fluid)",
    )
    own = _count_own_words(words)
    options = parser.parse_args(words[:own])
    release = options.paddle or os.environ.get(variable)
    if release and release not in names:
        parser.error(f"{variable} is {release!r}, but it must be one of {', '.join(names)}")
    program = _find_program(words[own:])
    if program is None:
        parser.error("name a script, -m module or -c code to run (--paddle goes first)")
    for switch in set(program.switches) & set("EIS"):
        parser.error(f"Python's -{switch} option turns off the start-up hook that makes `paddle` mean Oarlock")

    environment = dict(os.environ)
    if explains:
        page = environment[redirect.PAGE_VARIABLE] = os.path.abspath(options.page)
        if os.path.isdir(page) or not os.access(os.path.dirname(page), os.W_OK):
            parser.error(f"cannot write {page}")
    if not release and (guess := dialect.guess_release(program.kind, program.target)):
        release = guess.release
        message = f"oarlock: {guess.witness} uses paddle.fluid, so this runs as Paddle {release} (see --paddle)"
        if world.from_environment().rank == 0:
            print(message, file=sys.stderr, flush=True)
    if release:
        environment[variable] = release
    _add_startup_hook(environment)
    os.execve(sys.executable, [sys.executable, *words[own:]], environment)


def install_here(release: str | None) -> None:
    """Do for this running process, and the children that it starts, what `launch` does for a new one."""
    releases = _releases()
    if (loaded := sys.modules.get("paddle")) is not None and loaded.__name__ != "oarlock.paddle":
        raise RuntimeError("PaddlePaddle has been imported already. Restart, and call oarlock.install() first.")
    if release is not None:
        if release not in releases["RELEASES"]:
            raise ValueError(f"oarlock.install: release must be one of {list(releases['RELEASES'])}, not {release!r}.")
        if "oarlock.paddle" in sys.modules and releases["RELEASES"][release] != releases["current"]():
            raise RuntimeError(f"oarlock.install: paddle is loaded already. Restart, and choose {release} first.")
        os.environ[releases["VARIABLE"]] = release
    if releases["current"]().scalars_are_1d:
        removed_names.restore_in_python()
    _add_startup_hook(os.environ)
    redirect.install()


def _releases() -> dict[str, Any]:
    """Read `paddle._release`. Importing it would first import its package, which is the whole framework."""
    return runpy.run_path(str(Path(__file__).parents[1] / "paddle" / "_release.py"))


def _add_startup_hook(environment: MutableMapping[str, str]) -> None:
    search = environment["PYTHONPATH"].split(os.pathsep) if environment.get("PYTHONPATH") else []
    environment["PYTHONPATH"] = os.pathsep.join([str(_STARTUP), *(entry for entry in search if entry != str(_STARTUP))])


def _count_own_words(words: list[str]) -> int:
    count = 0
    while count < len(words) and words[count].partition("=")[0] in ("--paddle", "--page", "-h", "--help"):
        count += 2 if words[count] in ("--paddle", "--page") else 1
    return count


def _find_program(words: list[str]) -> _Program | None:
    switches = ""
    rest = iter(words)
    for word in rest:
        if word == "--":
            script = next(rest, None)
            return None if script is None else _Program(switches, "script", script)
        if word == "-" or not word.startswith("-"):
            return _Program(switches, "script", word)
        if word == "--check-hash-based-pycs":
            next(rest, None)
            continue
        if word.startswith("--"):
            return None
        for end, letter in enumerate(word[1:], start=2):
            if letter not in "cmWX":
                switches += letter
                continue
            value = word[end:] or next(rest, None)
            if letter in "cm":
                return None if value is None else _Program(switches, letter, value)
            break
    return _Program(switches, "c", "") if "i" in switches else None
