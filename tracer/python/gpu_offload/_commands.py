"""Finding the commands that came with the package, and running them on this interpreter."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.metadata
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

_ADMIT = "gpu-offload-admit"
_PR_SET_PTRACER = 0x59616D61


class Error(RuntimeError):
    """Something could not be done. The message gives the cause and the cure."""


@functools.cache
def _folder() -> Path:
    """Where pip has put the commands, which need not be on PATH."""
    site = Path(__file__).parents[1]
    installed = importlib.metadata.distributions(name="gpu-offload", path=[str(site)])
    listed = [str(file.locate()) for it in installed for file in it.files or ()]
    # `pip install --target` moves them from where it has listed them.
    for path in map(Path, [*listed, str(site / "bin" / _ADMIT), shutil.which(_ADMIT) or ""]):
        if path.name == _ADMIT and path.exists():
            return path.resolve().parent
    raise Error("the commands of gpu-offload are missing; install it again with pip")


def program(name: str) -> str:
    """The path of a command."""
    return str(_folder() / name)


class Command:
    """A running command that may trace this process, and that the user's Ctrl-C does not reach.

    Its output goes to files with no name, so nothing is overwritten or left behind.
    """

    def __init__(self, name: str, *arguments: str) -> None:
        with contextlib.ExitStack() as stack:
            try:
                self.output = stack.enter_context(tempfile.TemporaryFile())
                self._messages = stack.enter_context(tempfile.TemporaryFile())
                self._socket, theirs = map(stack.enter_context, socket.socketpair())
                # The program may have set a default timeout, which makes sockets non-blocking.
                self._socket.setblocking(True)
                theirs.setblocking(True)
                self._process = subprocess.Popen(
                    [program(_ADMIT), program(name), *arguments],
                    stdin=theirs.fileno(),
                    stdout=self.output,
                    stderr=self._messages,
                    start_new_session=True,
                )
            except OSError as error:
                raise Error(f"cannot start {name}: {error}") from error
            theirs.close()
            stack.pop_all()
        self._needs_permission = False
        self._said = b""

    def admit(self) -> None:
        """Let it begin."""
        self._needs_permission = self.receive() == b"y"
        self.permit()
        self.send()

    def permit(self, *, all_descendants: bool = False) -> None:
        """Where Yama needs it, let this command trace us, or else all our descendants.

        Each permission replaces the last, and one for the command ends with that.
        """
        if self._needs_permission:
            tracer = os.getpid() if all_descendants else self._process.pid
            ctypes.CDLL(None).prctl(_PR_SET_PTRACER, *map(ctypes.c_ulong, (tracer, 0, 0, 0)))

    def await_ready(self) -> None:
        """Let it begin, and wait until it says that it has. Raises `Error` if it ends first."""
        self.admit()
        if not self.receive():
            self.wait()
            raise Error("its helper ended early")

    def receive(self) -> bytes:
        """Wait for a byte from it. There is none once it has ended."""
        try:
            return self._socket.recv(1)
        except ConnectionError:
            return b""

    def send(self) -> None:
        """Send it a byte, if it is still there."""
        with contextlib.suppress(OSError):
            self._socket.send(b"\n", socket.MSG_NOSIGNAL)

    def said(self) -> list[str]:
        """The lines that it has written to standard error."""
        if not self._messages.closed:
            self._said = os.pread(self._messages.fileno(), 1 << 20, 0)
        lines = self._said.decode(errors="replace").splitlines()
        return [line.removeprefix("gpu-offload: ") for line in lines]

    def wait(self) -> list[str]:
        """Wait for its end, and return the lines that it said. Raises `Error` if it failed."""
        self._socket.close()
        try:
            status = self._process.wait()
        except BaseException:
            # What it has begun to do to this process must be over before anything else is done.
            self._process.wait()
            raise
        finally:
            lines = self.said()
            self._messages.close()
        # The status is lost to a program that reaps its children itself.
        if status == 0 and not any(line.startswith("error: ") for line in lines):
            return lines
        self.output.close()
        parts = [line.removeprefix("error:").removeprefix("  fix:").strip() for line in lines]
        raise Error("; ".join(filter(None, parts)) or f"its helper ended with status {status}")

    def finish(self) -> tuple[bytes, list[str]]:
        """Let it run to its end, and return its output and the lines that it said."""
        with self.output:
            try:
                self.admit()
            except BaseException:
                with contextlib.suppress(Error):
                    self.wait()
                raise
            said = self.wait()
            self.output.seek(0)
            return self.output.read(), said

    def disown(self) -> None:
        """In the child of a fork, leave it to the parent."""
        for file in (self._socket, self.output, self._messages):
            file.close()
        self._process.poll()
