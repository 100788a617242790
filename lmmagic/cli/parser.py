"""The subcommands and their options. Each has a module of its name, with a `command` function."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lmmagic.assertions.handlers import REPAIRS

_EXIT_CODES = (
    "Exit codes: 0 success, 1 failure, 2 a mistake in the command or the file, "
    "3 a model that cannot be used, 130 an interrupt."
)


def parse_arguments(words: Sequence[str]) -> tuple[str, dict[str, Any]]:
    parser = argparse.ArgumentParser(
        prog="lmmagic",
        description="Prompts with holes, constraints and assertions. Start with `lmmagic lab`.",
        epilog=_EXIT_CODES,
    )
    commands = parser.add_subparsers(metavar="COMMAND")
    for name, (summary, add_options) in _COMMANDS.items():
        add_options(commands.add_parser(name, help=summary, description=summary))
    if not words or words[0] not in _COMMANDS:
        parser.parse_args(words or ["--help"])  # exits, with help or an error
    name, *rest = words
    passed_on = {}
    if name == "lab" and "--" in rest:
        cut = rest.index("--")
        rest, passed_on = rest[:cut], {"jupyter_options": rest[cut + 1 :]}
    return name, vars(commands.choices[name].parse_intermixed_args(rest)) | passed_on


_FOLDER: dict[str, Any] = {"metavar": "DIR", "type": lambda text: Path(text).expanduser()}
_FILE: dict[str, Any] = {"metavar": "FILE", "type": Path}
_REPEATED: dict[str, Any] = {"action": "append", "default": []}


def _lessons(parser: argparse.ArgumentParser) -> None:
    where = "by default ./lmmagic-lessons. No file in it is ever overwritten."
    parser.add_argument("folder", nargs="?", default="lmmagic-lessons", help=where, **_FOLDER)


def _lab(parser: argparse.ArgumentParser) -> None:
    _lessons(parser)
    parser.epilog = "Options after -- go to JupyterLab: lmmagic lab -- --no-browser --port 9000"


def _run(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXIT_CODES
    add = parser.add_argument
    add("path", help="a notebook (.ipynb), or a program (.lmql)", **_FILE)
    add(
        "inputs",
        metavar="INPUT",
        nargs="*",
        default=[],
        help="a program's input: NAME=TEXT, NAME:=JSON, or NAME@FILE (- is standard input)",
    )
    add("--model", help="a hub name, a folder, a GGUF file or a server")
    add("--seed", type=int, help="make sampling repeatable")
    add("--retries", type=int, help="how often a false assertion may decode its hole again")
    add("--repair", choices=REPAIRS, help="how a retry is steered")
    add(
        "--over", metavar="ROWS", type=Path, help="run for each row of a .csv, .xlsx or .jsonl file"
    )
    add("--out", help="write the rows to such a file, and not the screen", **_FILE)
    add("--checkpoint", help="keep finished rows there, for later runs", **_FILE)
    add("--json", dest="as_json", action="store_true", help="print a program's result as JSON")
    add("--save", action="store_true", help="write a notebook's outputs into it, if it succeeds")


def _fetch(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With no names: the default model, and the four of RAG."
    add = parser.add_argument
    add("models", metavar="MODEL", nargs="*", help="a hub name, or a GGUF file on the hub")
    add("--embedder", dest="embedders", metavar="NAME", help="an embedding model", **_REPEATED)
    add(
        "--judge", dest="judges", metavar="NAME", help="a reranker, reader or verifier", **_REPEATED
    )
    add("--dry-run", action="store_true", help="show the sizes and stop")
    add("--to", dest="target", help="also copy them to a USB stick or a shared cache", **_FOLDER)
    offline = "take the models from a folder that --to filled, with no network"
    add("--from", dest="source", help=offline, **_FOLDER)


def _doctor(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", help="check this model or server in place of the default")
    parser.add_argument("--quick", action="store_true", help="do not load and time the model")


def _install_kernel(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group().add_argument
    where("--prefix", help="for all users of the Jupyter in DIR", **_FOLDER)
    where(
        "--sys-prefix",
        dest="prefix",
        action="store_const",
        const=Path(sys.prefix),
        help="for all users of this environment's Jupyter",
    )
    own = "an environment variable for this kernel alone"
    parser.add_argument("--env", dest="variables", metavar="NAME=VALUE", help=own, **_REPEATED)


_COMMANDS = {
    "lab": ("Copy the lessons and open them in JupyterLab.", _lab),
    "lessons": ("Copy the lessons into a folder.", _lessons),
    "run": ("Run a program or a notebook.", _run),
    "fetch": ("Download models ahead of time.", _fetch),
    "doctor": ("Check the set-up, and say how to mend it.", _doctor),
    "install-kernel": ("Offer this environment's kernel to another Jupyter.", _install_kernel),
}
