"""The context managers, which hold their results."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Mapping
from typing import Any

from . import _modes, _views
from ._attachments import Recording, Routing
from ._commands import Command, Error

# How the summary of a stretch with nothing in it begins.
_NO_CALL = "the command made no call"


class Measurement(_modes.Block):
    """What `measure` returns. Once its block has ended, `print` or a notebook shows the verdict."""

    _kind = Recording
    _result: Mapping[str, Any] | Error | None = None
    _command: Command | None = None

    def __enter__(self) -> Measurement:
        _modes.begin(self)
        self._result = None
        return self

    def __exit__(self, *_: object) -> None:
        _modes.end(self)

    @property
    def estimate(self) -> Mapping[str, Any]:
        """The estimate, with the keys of `gpu-offload estimate --json`."""
        if self._result is None:
            raise Error("there is no estimate until the `with` block has ended")
        if isinstance(self._result, Error):
            raise self._result
        return self._result

    def _begin(self) -> None:
        (recording,) = self._attachments
        assert isinstance(recording, Recording)
        if recording.problem:
            raise recording.problem
        self._command = Command("gpu-offload", "measure-block", *self._options, recording.address)
        self._command.await_ready()

    def _conclude(self) -> None:
        command, self._command = self._command, None
        if command is None:
            return
        with contextlib.closing(command.output) as trace:
            command.send()
            try:
                said = [*self._attachments[0].said, *command.wait()]
                path = f"/proc/{os.getpid()}/fd/{trace.fileno()}"
                options = ["--json", "--no-store", *self._options, path]
                estimate = json.loads(Command("gpu-offload", "estimate", *options).finish()[0])
                self._result = {**estimate, "notes": estimate["notes"] + said}
            except Error as problem:
                # It waits for `estimate`, so as not to displace an exception of the block's own.
                self._result = problem

    def _disown(self) -> None:
        if self._command:
            self._command.disown()

    def _view(self) -> _views.View:
        if isinstance(self._result, Mapping):
            return _views.of_estimate(self._result)
        return _views.View(str(self._result or "This block has not been measured yet."))

    def __repr__(self) -> str:
        return self._view().text()

    def _repr_html_(self) -> str:
        return self._view().html()


class Offloading(_modes.Block):
    """What `offload` returns. Once its block has ended, it shows what went where and why."""

    _kind = Routing
    _report: Mapping[str, Any] | None = None
    _summary: tuple[str, ...] = ("this block has not ended yet",)

    def __enter__(self) -> Offloading:
        _modes.begin(self)
        return self

    def __exit__(self, *_: object) -> None:
        _modes.end(self)

    @property
    def report(self) -> Mapping[str, Any] | None:
        """The report, with the keys of `gpu-offload run --report`, if calls were routed."""
        return self._report

    def _conclude(self) -> None:
        self._report, lines = None, []
        for it in self._attachments:
            if isinstance(it, Routing) and it.report:
                self._report = _added(self._report or {}, it.report)
            lines += [str(it.problem)] if it.problem else it.said
            if trouble := it.problem or (self._report or {}).get("reason"):
                _modes.say(str(trouble), self)
        lines = [line for line in lines if not line.startswith(_NO_CALL)]
        if self._report and not self._report["routines"]:
            lines.append("there was no call large enough to offload")
        self._summary = tuple(lines) or ("it ran on the CPU, since it was being measured",)
        self._attachments = []

    def __repr__(self) -> str:
        return "\n".join(f"gpu-offload: {line}" for line in self._summary)


def _added(one: Mapping[str, Any], other: Mapping[str, Any]) -> dict[str, Any]:
    """The report of two stretches of time together."""
    total = {**other, **one}
    for key in one.keys() & other.keys():
        if isinstance(one[key], Mapping):
            total[key] = _added(one[key], other[key])
        elif type(one[key]) in (int, float) and key != "format_version":
            total[key] = one[key] + other[key]
        else:
            total[key] = one[key] or other[key]
    return total
