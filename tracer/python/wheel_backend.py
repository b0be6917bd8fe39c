"""What pip builds the wheel with: maturin, after the commands that it cannot build itself.

maturin builds one Cargo package, and the commands are several, with build tools of their own.
"""

from __future__ import annotations

import shutil
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

import maturin


def build_wheel(
    wheel_directory: str,
    config_settings: Mapping[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    """Build the wheel for this machine, and return its name."""
    if not shutil.which("cargo"):
        sys.exit("error: building gpu-offload needs Rust\n  fix: install rustup, or use the wheel")
    subprocess.run(["cargo", "xtask", "stage-wheel"], check=True)
    name: str = maturin.build_wheel(wheel_directory, config_settings, metadata_directory)
    return name
