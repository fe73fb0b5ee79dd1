"""Runs a user's script as `python script.py` would, while a command watches the functions that it compiles."""

import argparse
import runpy
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..frontend import api
from ..frontend.execution.session import Session


def add_script(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("script", type=Path, help="a Python file")
    parser.epilog = "Any other argument, and all that follow --, are the script's own."
    parser.allow_abbrev = False


def run_script(options: argparse.Namespace, watch: Callable[[Session, Any], None]) -> int:
    """Run the script and return its exit status. `watch` is called for each function that it compiles."""
    path = options.script.absolute()
    path.open("rb").close()
    argv, search_path = sys.argv, list(sys.path)
    sys.argv = [str(path), *options.script_arguments]
    sys.path.insert(0, str(path.resolve().parent))
    api.WATCHERS.append(watch)
    try:
        runpy.run_path(str(path), run_name="__main__")
    except SystemExit as ending:
        if isinstance(ending.code, int | None):
            return ending.code or 0
        print(ending.code, file=sys.stderr)
        return 1
    except (Exception, KeyboardInterrupt) as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != str(path):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    finally:
        api.WATCHERS.remove(watch)
        sys.argv, sys.path[:] = argv, search_path
    return 0
