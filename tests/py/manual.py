"""The examples in the README and in docs/."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def examples(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
