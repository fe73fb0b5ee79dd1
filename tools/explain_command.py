"""`stepwell explain`: runs a script, and reports on each function that it compiled."""

import argparse
import functools
from pathlib import Path
from typing import Any

from ..frontend.execution.session import Session
from ..frontend.explanation import Explanation, with_timing
from .scripts import add_script, run_script


def add_options(parser: argparse.ArgumentParser) -> None:
    add_script(parser)
    parser.add_argument("--html", type=Path, metavar="FILE", help="write a page, and print only a summary")
    parser.set_defaults(run=explain)


def explain(options: argparse.Namespace) -> int:
    output = options.html and _usable(options.html)
    sessions: list[Session] = []
    explanations: list[Explanation] = []

    def keep(name: str, session: Session) -> None:
        if session.segments or session.warning:
            explanations.append(Explanation.of(name, session))

    def watch(session: Session, compiled: Any) -> None:
        sessions.append(with_timing(session))
        session.before_reset = functools.partial(keep, compiled.__qualname__, session)

    status = run_script(options, watch)
    for session in sessions:
        session.reset()
    for explanation in explanations:
        print(explanation.summary() if output else explanation, end="\n\n")
    if not explanations:
        print(f"{options.script} called no compiled function")
    elif output:
        from ..frontend.explain_page.page import page

        output.write_text(page(options.script.name, explanations), encoding="utf-8")
        print(f"wrote {options.html}")
    return status


def _usable(output: Path) -> Path:
    """Validate the output path before the script runs, since that may take long and change the working folder."""
    if output.resolve().suffix == ".py" or output.is_dir():
        raise ValueError(f"--html takes the name of the page to write, which {output} cannot be")
    if not output.parent.is_dir():
        raise ValueError(f"there is no folder {output.parent} to write the page in")
    return output.absolute()
