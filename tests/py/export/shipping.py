"""What the tests of export share."""

import hashlib
import json
import os
import re
import subprocess
import sys
import textwrap
import zipfile

import numpy as np


def numbers(*shape, dtype=np.float64, seed=0):
    """Small integers, with which sums and products are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-9, 10, shape).astype(dtype)


def outline_of(program):
    """Each function's type, and the ops in it that compute or call."""
    lines = []
    for line in str(program).splitlines():
        if header := re.match(r"\s*func.func (?:private )?(@.*) \{$", line):
            lines.append(re.sub(r"%arg\d+: | \{sw\.sizes.*?\}", "", header[1]))
        elif (op := re.search(r'"sw\.(\w+)"', line)) and op[1] not in ("constant", "broadcast"):
            callee = re.search(r"sw.callee = (@[\w.]+)", line)
            lines.append(f"  call {callee[1]}" if callee else f"  {op[1]}")
    return "\n".join(lines)


def without_mlir(source, *arguments, **environment):
    """What `source` prints in a new process that cannot import MLIR."""
    blocked = "import sys; sys.modules['mlir'] = sys.modules['llvm'] = None\n" + textwrap.dedent(source)
    command = [sys.executable, "-c", blocked, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **environment}, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def rewrite(path, change, seal=True):
    """`change(manifest, members)` edits the file's contents. With `seal`, the checksums are then made to fit."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["manifest.json"])
    before = dict(members)
    change(manifest, members)
    for member in manifest["program"]["members"] if seal else ():
        if (contents := members.get(member["name"], b"")) != before.get(member["name"]):
            member.update(size=len(contents), sha256=hashlib.sha256(contents).hexdigest())
    members["manifest.json"] = json.dumps(manifest, indent=1).encode()
    if seal:
        members["manifest.sha256"] = hashlib.sha256(members["manifest.json"]).hexdigest()
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
