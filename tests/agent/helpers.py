"""Running the agent, always confined to what a test has started, and reading its files."""

import json
import signal
import urllib.request
from pathlib import Path
from typing import Any

from support import Children, compile_program, eventually, read_until
from support.processes import Argument, Changes
from tracer.helpers import Puppet, Rows, Trace, toy_blas, tracer

Settings = dict[str, Any]


def write_config(group: Path | None, settings: Settings) -> Path:
    """`settings` have dotted keys. Without a cgroup, the agent needs a PID namespace of its own."""
    usual = {"output.path": "out", "output.rotate": "1s", "metrics.listen": "0", "host": "node1"}
    # Only with no limit is every call of a short job seen.
    usual["max_overhead"] = "off"
    confined = {"include.cgroups": [str(group)]} if group else {}
    lines = [f"{key} = {json.dumps(it)}" for key, it in {**usual, **confined, **settings}.items()]
    path = Path("agent.toml")
    path.write_text("\n".join(lines))
    return path


def linked_program() -> Path:
    """programs/linked.c, which imports dgemm from the toy library."""
    source = Path(__file__).parent / "programs" / "linked.c"
    return compile_program(source, str(toy_blas()), "-ldl")


def stored(root: str = "out") -> list[Path]:
    return sorted(Path(root).glob("date=*/host=*/*.parquet"))


def rows(root: str = "out") -> Rows:
    return Rows([row for path in stored(root) for row in Trace(path=path).rows])


class Agent:
    """An agent whose probes are live."""

    def __init__(
        self,
        children: Children,
        group: Path | None,
        settings: Settings | None = None,
        prefix: tuple[Argument, ...] = (),
        env: Changes | None = None,
    ) -> None:
        assert group or "--pid" in prefix, "the agent must be confined"
        config = write_config(group, settings or {})
        self.process = children.start(*prefix, tracer(), "--all", "--config", config, env=env)
        # The uploader starts first, and may have had something to say.
        self.earlier = ""
        while not (line := self._line()).startswith("tracing"):
            self.earlier += line + "\n"
        self.announcement = line
        self.url = self.announcement.split()[-1]

    def _line(self) -> str:
        try:
            return read_until(self.process.stderr, "")
        except AssertionError:
            raise AssertionError(f"the agent did not start:\n{self.earlier}") from None

    def page(self) -> str:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(self.url, timeout=60) as response:
            return str(response.read().decode())

    def metrics(self) -> dict[str, float]:
        samples = [line.split() for line in self.page().splitlines() if line[0] != "#"]
        return {name.removeprefix("gpu_offload_"): float(value) for name, value in samples}

    def await_metric(self, name: str, least: float = 1) -> None:
        eventually(lambda: self.metrics().get(name, 0) >= least)

    def stop(self) -> str:
        """End it as systemd would, and give what it said."""
        self.process.send_signal(signal.SIGTERM)
        _, stderr = self.process.communicate(timeout=120)
        assert self.process.returncode == 0, stderr
        return stderr

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


def make_files(
    agent: Agent, puppet: Puppet, count: int, metric: str = "delivered_files_total"
) -> None:
    """Have `count` more files finished, each with one call of a size of its own."""
    done = int(agent.metrics()[metric])
    for number in range(done + 1, done + count + 1):
        puppet.do(f"gemm {number} 1")
        agent.await_metric(metric, number)
