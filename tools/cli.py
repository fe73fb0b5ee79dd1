"""The `stepwell` command."""

import argparse
import sys
from collections.abc import Sequence

from ..runtime.cache import Cache
from ..runtime.errors import StepwellError
from . import build_command, check_command, explain_command, inspect_command, run_command


def _describe_cache(cache: Cache) -> None:
    sizes = cache.sizes()
    print(f"folder:  {cache.folder}")
    print(f"entries: {len(sizes)}")
    print(f"size:    {sum(sizes) / 2**20:.2f} MiB of {cache.limit >> 20} MiB")


def _clear_cache(cache: Cache) -> None:
    count = len(cache.sizes())
    cache.clear()
    print(f"removed {count} {'entry' if count == 1 else 'entries'} from {cache.folder}")


def _manage_cache(options: argparse.Namespace) -> None:
    try:
        options.action(Cache.of_user())
    except OSError as error:
        raise OSError(f"the cache is not in use: {error}") from None


def _parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    if words[:1] not in (["explain"], ["check"]):
        return parser.parse_args(words)
    end = words.index("--") if "--" in words else len(words)
    options, others = parser.parse_known_args(words[:end])
    options.script_arguments = [*others, *words[end + 1 :]]
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="stepwell", description="Tools for programs that Stepwell compiles.")
    commands = parser.add_subparsers(required=True, metavar="command")
    explain_command.add_options(commands.add_parser("explain", help="run a script, and show what was compiled"))
    check_command.add_options(commands.add_parser("check", help="run a script, and compare it with plain Python"))
    build_command.add_options(commands.add_parser("build", help="compile a function to a file"))
    run_command.add_options(commands.add_parser("run", help="run a saved program on arrays from files"))
    inspect_command.add_options(commands.add_parser("inspect", help="describe a saved program"))
    cache = commands.add_parser("cache", help="manage compiled code")
    cache.set_defaults(run=_manage_cache)
    actions = cache.add_subparsers(required=True, metavar="action")
    actions.add_parser("info", help="show where the cache is and how full").set_defaults(action=_describe_cache)
    actions.add_parser("clear", help="remove every entry").set_defaults(action=_clear_cache)
    options = _parse(parser, list(sys.argv[1:] if arguments is None else arguments))
    try:
        return options.run(options) or 0
    except (StepwellError, OSError, ValueError, TypeError) as error:
        print(f"stepwell: error: {error}", file=sys.stderr)
        return 1
