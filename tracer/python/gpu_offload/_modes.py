"""Which mode the process is in, given all the blocks that are open in any thread.

It records while any block is being measured, and each such block reads its own period of that one
recording. Otherwise it routes, with the options of the latest block that offloads. Counts come only
when routing ends, so that is ended and begun again whenever a block opens or closes.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading

from ._attachments import Attachment, Recording, Routing
from ._commands import Error


class Block:
    """A stretch of the program that is measured or offloaded."""

    _kind: type[Attachment]
    # Whether the user is going to see its result, which has all that would be said.
    _is_displayed = False

    def __init__(self, options: list[str]) -> None:
        self._options = options
        self._attachments: list[Attachment] = []

    def _begin(self) -> None:
        """The process has taken on its mode."""

    def _conclude(self) -> None:
        """Make its result."""

    def _disown(self) -> None:
        """In the child of a fork, leave it to the parent."""


_lock = threading.RLock()
_open: list[Block] = []
_attachment: Attachment | None = None
_enabled: Block | None = None
_said: set[str] = set()


def begin(block: Block) -> None:
    """Open a block. Raises `Error` if it is to be measured and cannot be."""
    with _lock:
        if block in _open:
            raise Error("this block is open already; make another for a nested one")
        try:
            block._attachments = []
            _open.append(block)
            _detach_unless_recording()
            _attach()
            if isinstance(_attachment, Recording) and block._kind is Routing:
                say("calls stay on the CPU for as long as they are being measured", block)
            block._begin()
        except BaseException:
            end(block)
            raise


def end(*blocks: Block) -> None:
    """Close those of the blocks that are open, and go back to the mode of the others."""
    with _lock, contextlib.ExitStack() as steps:
        closing = [block for block in blocks if block in _open]
        if not closing:
            return
        for block in closing:
            _open.remove(block)
        # These run from the last to the first, and each even if another is interrupted.
        steps.callback(_attach)
        steps.callback(_detach_unless_recording)
        for block in closing:
            steps.callback(block._conclude)
        # Routing ends before the results are made, which need its counts. Recording ends after.
        if isinstance(_attachment, Routing):
            steps.callback(_detach_unless_recording)


def enable(block: Block) -> bool:
    """Open the block that lasts until `disable`, in place of one with other options."""
    global _enabled
    with _lock:
        former = _enabled if _enabled in _open else None
        if former and former._options == block._options:
            block = former
        else:
            if former:
                _open.remove(former)
            _enabled = block
            begin(block)
        routing = _attachment
        if not isinstance(routing, Routing):
            return False
        # What is inherited can end at any time, so the next call has to look again.
        if routing.problem or routing.is_inherited:
            end(block)
        return not routing.problem


def disable() -> Block | None:
    """Close every block that offloads, and return that of `enable` if it was among them."""
    with _lock:
        enabled = _enabled if _enabled in _open else None
        is_own = _attachment is not None and not _attachment.is_inherited
        end(*(block for block in _open if block._kind is Routing))
        if not is_own and not Routing.leave_inherited():
            say("disable() has no effect under `gpu-offload run` or a preloaded shim")
        return enabled


def say(line: str, block: Block | None = None) -> None:
    """Tell the user, unless they have been told or will see it in the block's result."""
    if line not in _said and not (block and block._is_displayed) and sys.stderr:
        _said.add(line)
        print(f"gpu-offload: {line}", file=sys.stderr)


def _attach() -> None:
    global _attachment
    blocks = [it for it in _open if it._kind is Recording] or _open
    if not blocks:
        return
    is_new = _attachment is None
    _attachment = _attachment or blocks[-1]._kind(blocks[-1]._options)
    for block in blocks:
        if _attachment not in block._attachments:
            block._attachments.append(_attachment)
    if not is_new:
        return
    try:
        _attachment.start()
    except Error as problem:
        _attachment.problem = problem
        if isinstance(_attachment, Routing):
            say(str(problem), blocks[-1])


def _detach_unless_recording() -> None:
    global _attachment
    is_wanted = isinstance(_attachment, Recording) and any(it._kind is Recording for it in _open)
    if _attachment is None or is_wanted:
        return
    try:
        _attachment.stop()
    except Error as problem:
        _attachment.problem = _attachment.problem or problem
    except BaseException:
        # A signal's handler has raised, and the process must not stay in a mode that has ended.
        with contextlib.suppress(Error):
            _attachment.stop()
        raise
    finally:
        _attachment = None


@atexit.register
def _at_exit() -> None:
    """Close the block of `enable`, so that the user hears if the GPU could not be used."""
    if _enabled:
        end(_enabled)


def _after_fork() -> None:
    """A child stays in the mode that it was forked in, until its parent ends that."""
    global _lock, _attachment
    _lock = threading.RLock()
    if isinstance(_attachment, Recording) and _attachment.command:
        _attachment.command.disown()
    _attachment = None
    while _open:
        _open.pop()._disown()


# A fork while a command is being started would inherit a pipe whose end `subprocess` waits for.
os.register_at_fork(
    before=lambda: _lock.acquire(),
    after_in_parent=lambda: _lock.release(),
    after_in_child=_after_fork,
)
