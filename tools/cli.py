"""The `stepwell` command."""

import argparse
import sys
from collections.abc import Sequence

from ..runtime.cache import Cache
from ..runtime.errors import StepwellError
from . import build_command, inspect_command, run_command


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


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="stepwell", description="Tools for programs that Stepwell compiles.")
    commands = parser.add_subparsers(required=True, metavar="command")
    build_command.add_options(commands.add_parser("build", help="compile a function to a file"))
    run_command.add_options(commands.add_parser("run", help="run a saved program on arrays from files"))
    inspect_command.add_options(commands.add_parser("inspect", help="describe a saved program"))
    cache = commands.add_parser("cache", help="manage compiled code")
    cache.set_defaults(run=_manage_cache)
    actions = cache.add_subparsers(required=True, metavar="action")
    actions.add_parser("info", help="show where the cache is and how full").set_defaults(action=_describe_cache)
    actions.add_parser("clear", help="remove every entry").set_defaults(action=_clear_cache)
    options = parser.parse_args(arguments)
    try:
        options.run(options)
    except (StepwellError, OSError, ValueError, TypeError) as error:
        print(f"stepwell: error: {error}", file=sys.stderr)
        return 1
    return 0
