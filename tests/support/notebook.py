"""A real Jupyter kernel, driven as a notebook drives it."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

TIMEOUT = 180


@dataclass
class Cell:
    """What a notebook would show below a cell."""

    printed: str = ""
    displayed: list[dict[str, str]] = field(default_factory=list)
    value: str | None = None
    error: str | None = None
    traceback: str = ""


class Notebook:
    """A kernel's manager and its client."""

    def __init__(self, manager: KernelManager) -> None:
        self.manager = manager
        self.client = manager.blocking_client()
        self.client.start_channels()
        self.client.wait_for_ready(TIMEOUT)

    def run(self, code: str, *, interrupt_at: str | None = None) -> Cell:
        """Run a cell, and interrupt it once it has printed `interrupt_at`."""
        cell = Cell()

        def take(message: dict[str, Any]) -> None:
            kind, content = message["msg_type"], message["content"]
            if kind == "stream":
                cell.printed += content["text"]
                if interrupt_at and interrupt_at in content["text"]:
                    self.manager.interrupt_kernel()
            elif kind == "display_data":
                cell.displayed.append(content["data"])
            elif kind == "execute_result":
                cell.value = content["data"]["text/plain"]
            elif kind == "error":
                cell.error, cell.traceback = content["ename"], "\n".join(content["traceback"])

        self.client.execute_interactive(
            code, output_hook=take, timeout=TIMEOUT, stop_on_error=False
        )
        return cell


@contextlib.contextmanager
def notebook(python: str | Path, env: Mapping[str, str]) -> Iterator[Notebook]:
    """Start a kernel in the interpreter `python`, with these changes to the environment."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [str(python), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        Path(scratch, "own").mkdir()
        spec = {"argv": command, "display_name": "own", "language": "python"}
        Path(scratch, "own/kernel.json").write_text(json.dumps(spec))
        manager = KernelManager(
            kernel_name="own",
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[scratch]),
            transport="ipc",
            ip=f"{scratch}/socket",
        )
        manager.start_kernel(env={**os.environ, "IPYTHONDIR": scratch, **env})
        try:
            opened = Notebook(manager)
            yield opened
            opened.client.stop_channels()
        finally:
            manager.shutdown_kernel(now=True)
