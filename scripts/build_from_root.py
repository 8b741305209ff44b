"""The build backend of the repository's root: maturin's, run in the Python package's folder."""

import os
from pathlib import Path

import maturin

os.chdir(Path(__file__).parents[1] / "crates/ps-python")


def __getattr__(hook: str) -> object:
    return getattr(maturin, hook)
