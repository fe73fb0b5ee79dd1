"""Feeds `stepwell-opt` damaged copies of the lit tests, from one warm process. The argument is how many."""

import collections
import contextlib
import io
import os
import random
import re
import resource
import shlex
import sys
import tempfile
from pathlib import Path

from stepwell.passes.base import all_passes
from stepwell.tools import opt

LIT = Path(__file__).parents[2] / "lit"
WORD = re.compile(r'%[\w#]+|@\w+|"[\w.]+"|-?\d+(?:\.\d+)?|[a-z][\w.]*|\S')
EXTREMES = ["0", "-1", "1", "9223372036854775807", "-9223372036854775808", "4294967296", "?", "i1", "f16", "index", ""]


def samples():
    """Each part of each test, without its comments, with the passes that the test runs first."""
    for path in sorted(LIT.rglob("*.mlir")):
        if command := re.search(r"RUN:.*?stepwell-opt ([^|\n]*)", text := path.read_text()):
            passes = [word for word in shlex.split(command[1].rstrip("\\")) if word.startswith("--sw-")]
            for part in text.split("// -----"):
                if part := re.sub(r"(?m)^\s*//.*\n", "", part).strip():
                    yield part, passes


def mutated(text, chance):
    lines, words = text.split("\n"), list(WORD.finditer(text))
    word, line = chance.choice(words), chance.randrange(len(lines))
    match chance.randrange(8):
        case 0:
            del lines[line]
        case 1:
            lines.insert(chance.randrange(len(lines)), lines.pop(line) if chance.random() < 0.5 else lines[line])
        case 2:
            return text[: word.start()] + chance.choice(["", "\0", "\xff", "(" * 300, '"']) + text[word.end() :]
        case 3 | 4:
            word = chance.choice([each for each in words if each[0][-1].isdigit() and each[0][0] != "%"] or words)
            return text[: word.start()] + chance.choice(EXTREMES) + text[word.end() :]
        case _:
            # A word of the same kind often leaves IR that parses, and so reaches the passes.
            word = chance.choice([each for each in words if len(each[0]) > 1] or words)
            other = chance.choice([each[0] for each in words if each[0][0] == word[0][0]])
            return text[: word.start()] + other + text[word.end() :]
    return "\n".join(lines)


def main(count):
    all_passes()
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    chance, known, outcomes = random.Random(0), list(samples()), collections.Counter()
    with tempfile.NamedTemporaryFile(suffix=".mlir") as file:
        for _ in range(count):
            text, passes = chance.choice(known)
            Path(file.name).write_bytes((text := mutated(text, chance)).encode("latin-1", "replace"))
            with contextlib.redirect_stderr(io.StringIO()) as errors:
                status = opt.main([file.name, *passes, "-o", os.devnull])
            printed = errors.getvalue()
            is_clean = not re.search("Traceback|internal error", printed)
            assert is_clean and status == ("error: " in printed), f"{passes}\n{text}\n{printed}"
            outcomes["refused" if status else "taken"] += 1
    for outcome, times in outcomes.most_common():
        print(times, outcome)


if __name__ == "__main__":
    main(int(sys.argv[1]))
