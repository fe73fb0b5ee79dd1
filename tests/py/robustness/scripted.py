"""Runs a user's script in a process of its own."""

import os
import resource
import subprocess
import sys
import textwrap


def run_python(*arguments, cpu_seconds=120, memory=None, **environment):
    """What it prints. It must succeed within the caps. A variable that is None is removed."""

    def cap():
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))
        if memory:
            resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))

    variables = {name: value for name, value in {**os.environ, **environment}.items() if value is not None}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=3600, env=variables, preexec_fn=cap)
    assert done.returncode == 0, f"status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def run_script(folder, source, *arguments, **options):
    (path := folder / "script.py").write_text(textwrap.dedent(source))
    return run_python(path, *arguments, **options)
