"""The `stepwell` command."""

import argparse
import sys
from collections.abc import Sequence

from ..runtime.cache import Cache


def _describe_cache(cache: Cache) -> None:
    sizes = cache.sizes()
    print(f"folder:  {cache.folder}")
    print(f"entries: {len(sizes)}")
    print(f"size:    {sum(sizes) / 2**20:.2f} MiB of {cache.limit >> 20} MiB")


def _clear_cache(cache: Cache) -> None:
    count = len(cache.sizes())
    cache.clear()
    print(f"removed {count} {'entry' if count == 1 else 'entries'} from {cache.folder}")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="stepwell", description="Tools for programs that Stepwell compiles.")
    cache = parser.add_subparsers(required=True, metavar="command").add_parser("cache", help="manage compiled code")
    actions = cache.add_subparsers(required=True, metavar="action")
    actions.add_parser("info", help="show where the cache is and how full").set_defaults(run=_describe_cache)
    actions.add_parser("clear", help="remove every entry").set_defaults(run=_clear_cache)
    options = parser.parse_args(arguments)
    try:
        options.run(Cache.of_user())
    except OSError as error:
        print(f"stepwell: error: the cache is not in use: {error}", file=sys.stderr)
        return 1
    return 0
