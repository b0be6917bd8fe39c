"""The configuration, the metrics and the systemd unit."""

import re
import socket
from pathlib import Path

import pytest

from agent.helpers import Agent, linked_program, rows, write_config
from support import ROOT, assert_problem, require_tool, run
from tracer.helpers import NOBODY, Puppet, inside, tracer

pytestmark = pytest.mark.root
UNIT = ROOT / "tracer/agent/dist/gpu-offload-agent.service"
S3 = {"output.path": "s3://bucket", "output.spool": "spool", "s3.endpoint": "https://127.0.0.1:1"}


@pytest.mark.parametrize(
    ("settings", "cause", "cure"),
    [
        ({"outptu.path": "x"}, "agent.toml, line 7: unknown field `outptu`", "sample"),
        ({"output.rotate": [5]}, "line 2: expected a text or a number", "sample"),
        ({"output.rotate": "soon"}, "bad output.rotate: expected a time", "sample"),
        ({"output.max_disk": "1K"}, "bad output.max_disk", "sample"),
        ({"output.path": "gs://bucket"}, "expected a folder or s3://", "sample"),
        ({"output.path": "agent.toml/x"}, "cannot write agent.toml/x", "output.path"),
        ({"max_overhead": "lots"}, "bad max_overhead", "sample"),
        ({"host": ""}, "bad host", "sample"),
        ({"exclude.users": ["no such user"]}, 'no user "no such user"', "sample"),
        ({"exclude.cgroups": ["/slurm/job_*"]}, "expected a plain path", "sample"),
        ({"exclude.programs": ["/usr/bin/R"]}, "without its folder", "sample"),
        ({"metrics.listen": "everywhere"}, "bad metrics.listen", "sample"),
        ({"output.spool": "open"}, "others can write to the spool", "mode 750"),
        ({**S3, "output.path": "s3://"}, "names no bucket", "s3://BUCKET"),
        ({**S3, "s3.endpoint": "http://127.0.0.1:1"}, "is not encrypted", "allow_http"),
        ({**S3, "s3.credentials_file": "/dev/null"}, "[default] has none", "AWS_ACCESS_KEY_ID"),
        ({**S3, "s3.credentials_file": "agent.toml"}, "line 1: expected a heading", "correct"),
    ],
)
def test_a_bad_configuration_is_refused(group, settings, cause, cure):
    Path("open").mkdir()
    Path("open").chmod(0o777)
    command = (tracer(), "--all", "-d", "1ms", "--config", write_config(group, settings))
    assert_problem(run(*command, check=False), cause, cure)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--all", "--cgroup", "nowhere", "--config", "missing"), "cannot read missing"),
        (("--all", "--cgroup", "nowhere"), "nowhere is not a cgroup"),
        (("--all", "--cgroup", "nowhere", "--", "true"), "cannot be used with"),
        (("--config", "agent.toml"), "--config is for the agent"),
    ],
)
def test_a_bad_command_line_is_refused(arguments, cause):
    assert_problem(run(tracer(), *arguments, check=False), cause)


def test_a_port_that_is_taken_is_refused(group):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        config = write_config(group, {"metrics.listen": str(taken.getsockname()[1])})
        result = run(tracer(), "--all", "-d", "1ms", "--config", config, check=False)
    assert_problem(result, "cannot serve metrics on 127.0.0.1", "metrics.listen")


def test_metrics_agree_with_the_files_and_a_silent_client_holds_nobody_up(group, children):
    agent = Agent(children, group)
    host, port = re.fullmatch(r"http://(.*):(\d+)/metrics", agent.url).groups()
    assert host == "127.0.0.1"
    puppet = Puppet(children, *inside(group))
    with socket.create_connection((host, port)), socket.create_connection((host, port)) as noisy:
        noisy.sendall(b"\xff" * 1000 + b"\n")
        puppet.do("gemm 20000 5", "absurd -5")
        agent.await_metric('lost_events_total{cause="invalid"}')
    puppet.do("gemm 1 100", "absurd -5")
    agent.await_metric('calls_total{routine="dgemm"}', 105)
    agent.await_metric('lost_events_total{cause="invalid"}', 2)
    page, metrics = agent.page(), agent.metrics()
    agent.stop()

    assert metrics['calls_total{routine="dgemm"}'] == 105
    assert metrics['lost_events_total{cause="invalid"}'] == 2
    assert metrics["offloadable_seconds_total"] == pytest.approx(rows().seconds(m=20000))
    assert metrics['call_seconds_total{routine="dgemm"}'] == pytest.approx(rows().seconds())
    assert metrics["processes"] == 1
    for own in ("probe_seconds", "pause_seconds", "agent_cpu_seconds"):
        assert metrics[f"{own}_total"] > 0
    assert metrics["agent_resident_bytes"] > 1 << 20
    typed = re.findall(r"^# TYPE gpu_offload_(\w+) (?:counter|gauge)$", page, re.MULTILINE)
    assert sorted(typed) == sorted({name.partition("{")[0] for name in metrics})


def test_the_units_capabilities_are_enough(group, children):
    [names] = re.findall(r"^CapabilityBoundingSet=(.*)", UNIT.read_text(), re.MULTILINE)
    kept = "".join(f",+{name.removeprefix('CAP_').lower()}" for name in names.split())
    agent = Agent(children, group, prefix=("setpriv", "--nnp", f"--bounding-set=-all{kept}"))
    run(*inside(group), "setpriv", f"--reuid={NOBODY}", linked_program(), 1, 5)
    assert "warning" not in agent.stop()
    assert rows().counts("m") == {1: 5}


def test_systemd_takes_the_unit_and_rates_it_as_hardened():
    analyze = require_tool("systemd-analyze")
    unit = Path(UNIT.name).resolve()
    unit.write_text(UNIT.read_text().replace("/usr/bin/gpu-offload-trace", str(tracer())))
    assert UNIT.name not in run(analyze, "verify", unit).stderr
    run(analyze, "security", "--offline=true", "--threshold=40", unit)
