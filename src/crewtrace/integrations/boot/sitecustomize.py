"""Starts capture in every Python process under `crewtrace run`, which puts this on PYTHONPATH.

The process may belong to another environment and another Python, without crewtrace. So only
crewtrace and its YAML reader, which are pure Python, are added to it. This file suits any Python 3.
"""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path

_HERE = Path(__file__).resolve().parent
_FOLDERS = {"crewtrace": str(_HERE.parents[2]), "ruamel": os.environ.get("_CREWTRACE_YAML_FOLDER")}


class _FallbackFinder:
    """An import finder of last resort, so that a crewtrace in the project is the one used."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> object:
        folder = _FOLDERS.get(name)
        return PathFinder.find_spec(name, [folder]) if folder else None


def _start_capture() -> None:
    installed = find_spec("crewtrace")
    is_namesake = installed is not None and installed.origin is None  # only a folder of the name
    sys.meta_path.insert(0 if is_namesake else len(sys.meta_path), _FallbackFinder)  # type: ignore[arg-type]
    import crewtrace.auto  # noqa: F401


def _run_the_sitecustomize_that_this_one_hides() -> None:
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != _HERE]
    spec = PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        module = sys.modules["sitecustomize"] = module_from_spec(spec)
        spec.loader.exec_module(module)


try:
    _run_the_sitecustomize_that_this_one_hides()
finally:
    if sys.version_info[:2] >= (3, 10):  # noqa: UP036  CrewAI runs on nothing older
        try:
            _start_capture()
        except Exception as error:
            sys.stderr.write("crewtrace: could not start capture: " + repr(error) + "\n")
            if os.environ.get("_CREWTRACE_ENFORCE"):  # or the crew would run unguarded
                os._exit(2)
