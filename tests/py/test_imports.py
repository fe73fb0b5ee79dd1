"""The modules of capture import each other in a cycle, which must work whichever of them is imported first."""

import subprocess
import sys

SCRIPT = """
import importlib, os, pathlib, sys
import stepwell.frontend.numpy_ops

folder = pathlib.Path(stepwell.frontend.__file__).parent
for path in sorted(folder.glob("capture/**/[a-z]*.py")):
    if not os.fork():
        try:
            importlib.import_module(".".join(["stepwell.frontend", *path.relative_to(folder).with_suffix("").parts]))
        except Exception as error:
            print(path.name, str(error)[:150], flush=True)
        os._exit(0)
    assert os.wait()[1] == 0
"""


def test_any_module_of_capture_can_be_imported_first():
    run = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True)
    assert run.stdout == ""
