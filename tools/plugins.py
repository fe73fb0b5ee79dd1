"""Imports a user's pass plugin, which registers its passes as flags."""

import importlib
import importlib.machinery
import importlib.util
import sys
import traceback
from pathlib import Path


def load_plugin(name: str) -> None:
    """`name` is a file, a package's folder or an importable module."""
    path = Path(name).absolute()
    if path.is_dir() and (path / "__init__.py").is_file():
        path /= "__init__.py"
    if not (path.is_file() or "/" in name or name.endswith(".py")):
        importlib.import_module(name)
        return
    root = next(folder for folder in path.parents if not (folder / "__init__.py").is_file())
    sys.path.insert(0, str(root))
    if root != path.parent:
        importlib.import_module(".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"))
    elif getattr(sys.modules.get(path.stem), "__file__", None) != str(path):
        _run_file(path)


def plugin_traceback(error: BaseException) -> str:
    """The error's traceback from the first frame that is a plugin's, after a line break. "" if there is none."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").partition(".")[0] in ("stepwell", "importlib"):
        frames = frames.tb_next
    return "\n" + "".join(traceback.format_exception(type(error), error, frames)).rstrip() if frames else ""


def _run_file(path: Path) -> None:
    name = f"{path.stem}_plugin" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_loader(name, loader := importlib.machinery.SourceFileLoader(name, str(path)))
    assert spec is not None
    sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(sys.modules[name])
