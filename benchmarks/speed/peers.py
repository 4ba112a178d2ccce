"""Each peer in an environment of its own, installed on first use.

They are kept in `.venv-peers`, or in the folder that BENCHMARK_PEERS names.
"""

from __future__ import annotations

import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks.speed.measuring import ROOT

REQUIREMENTS = {
    "mlflow": ["mlflow"],
    "pydantic-evals": ["pydantic-evals", "opentelemetry-sdk"],
    "openinference": [
        f"crewai=={version('crewai')}",
        "openinference-instrumentation-crewai",
        "openinference-instrumentation-openai",
        "opentelemetry-instrumentation>=0.67b0",
    ],
}


def python_of(peer: str) -> Path:
    folder = Path(os.environ.get("BENCHMARK_PEERS") or ROOT / ".venv-peers") / peer
    python, installed = folder / "bin" / "python", folder / "installed"
    wanted = "\n".join(REQUIREMENTS[peer])
    if not installed.exists() or installed.read_text() != wanted:
        print(f"installing {peer} into {folder}", file=sys.stderr)
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
        install = [*uv, "pip", "install", "--compile-bytecode", "--python", python]
        subprocess.run([*install, *REQUIREMENTS[peer]], check=True)
        installed.write_text(wanted)
    return python
