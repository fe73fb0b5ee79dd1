"""Configures lit. Tests may use `stepwell-opt`, `filecheck`, `not` and `%python`."""

import atexit
import os
import shlex
import shutil
import sys
import sysconfig
import tempfile

import lit.formats

config = globals()["config"]
config.name = "stepwell"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".py"]
config.excludes = ["lit.cfg.py", "Inputs"]
config.test_source_root = os.path.dirname(__file__)

# lit writes its scripts and timings here instead of beside the tests.
config.test_exec_root = tempfile.mkdtemp(prefix="stepwell-lit-")
atexit.register(shutil.rmtree, config.test_exec_root, ignore_errors=True)

config.environment["STEPWELL_CACHE_DIR"] = os.path.join(config.test_exec_root, "cache")
config.environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
config.substitutions.append(("%python", shlex.quote(sys.executable)))

# Older versions of lit run `not` as a program. LLVM's wheel has one.
llvm_tools = os.path.join(sysconfig.get_path("platlib"), "llvm", "bin")
config.environment["PATH"] += os.pathsep + llvm_tools
