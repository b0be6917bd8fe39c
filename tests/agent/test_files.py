"""Rotation, the cap on disk use, and files that count once whatever fails."""

import http.server
import json
import os
import re
import shutil
import ssl
import stat
import threading
from pathlib import Path

import pytest

from agent.helpers import Agent, linked_program, rows, stored, write_config
from support import assert_problem, binary, eventually, require_tool, run
from support.s3 import S3Server
from tracer.helpers import (
    NOBODY,
    Puppet,
    Trace,
    has_breakpoints,
    inside,
    toy_blas,
    tracer,
)

pytestmark = pytest.mark.root
SPOOL = {"output.spool": "spool"}


def make_files(agent, puppet, count, metric="delivered_files_total"):
    """Have `count` more files finished, each with one call of a size of its own."""
    done = int(agent.metrics()[metric])
    for number in range(done + 1, done + count + 1):
        puppet.do(f"gemm {number} 1")
        agent.await_metric(metric, number)


def test_a_process_runs_through_rotated_files(group, children):
    agent = Agent(children, group, {"host": "rack 1/node"})
    puppet = Puppet(children, *inside(group))
    make_files(agent, puppet, 2)
    # This call spans a rotation.
    puppet.do("gemm 2500000 1")
    puppet.end()
    agent.stop()

    found, files = rows(), [path for path in stored() if Trace(path=path).rows]
    assert found.counts("m", "cut") == {(1, "none"): 1, (2, "none"): 1, (2500000, "none"): 1}
    assert len(found.counts("process_id", "process_start", "host")) == 1
    assert found.seconds() >= 2.49
    assert len(files) == 3
    assert {path for path in Path("out").rglob("*") if path.is_file()} == set(stored())
    end_ns = 0
    for path in files:
        trace = Trace(path=path)
        day = trace.rows[0]["trace_start"].strftime("%Y-%m-%d")
        assert re.fullmatch(rf"out/date={day}/host=rack_1_node/\w+-\w+\.parquet", str(path))
        assert stat.S_IMODE(path.stat().st_mode) == 0o640
        assert stat.S_IMODE(path.parent.stat().st_mode) == 0o750
        assert trace.summary["complete"]
        assert trace.summary["start_ns"] >= end_ns - 1e6
        end_ns = trace.summary["start_ns"] + trace.summary["wall_ns"]
        [process] = trace.summary["processes"]
        assert trace.rows[0]["process_cpu_ns"] == process["cpu_ns"] + process["earlier_cpu_ns"]
        result = json.loads(run(binary("gpu-offload"), "estimate", "--json", path).stdout)
        assert sum(row["calls"] for row in result["routines"]) == 1
    walls = [row["process_wall_ns"] for row in found.rows]
    assert walls == sorted(walls)
    assert walls[-1] > 3e9


def test_after_kill_9_nothing_saved_is_lost_and_nothing_counts_twice(group, children):
    puppet = Puppet(children, *inside(group))
    agent = Agent(children, group, {"output.rotate": "29s", **SPOOL})
    puppet.do("gemm 1 7")

    [draft] = Path("spool").iterdir()
    estimate = (binary("gpu-offload"), "estimate", draft)
    eventually(lambda: "dgemm" in run(*estimate, check=False).stdout)
    agent.kill()
    assert not has_breakpoints(puppet.pid, toy_blas())
    assert stored() == []
    puppet.do("gemm 2 100")
    Path("spool/20260101T000000Z-0000000000000000.node1.ready").write_text("cut by a power failure")

    agent = Agent(children, group, SPOOL)
    puppet.do("gemm 3 9")
    agent.stop()
    # As if it had been killed between delivering a file and removing it from the spool.
    first = stored()[0]
    shutil.copy(first, f"spool/{first.stem}.node1.ready")
    Agent(children, group, SPOOL).stop()
    assert rows().counts("m") == {1: 7, 3: 9}
    assert len(rows().counts("process_id")) == 2
    assert list(Path("spool").iterdir()) == []


def test_a_folder_that_is_down_or_leads_through_a_strangers_link(group, children):
    Path("elsewhere").mkdir()
    Path("out").symlink_to("elsewhere")
    os.lchown("out", NOBODY, NOBODY)
    agent = Agent(children, group, SPOOL)
    make_files(agent, Puppet(children, *inside(group)), 2, "spool_files")
    assert list(Path("elsewhere").iterdir()) == []
    Path("out").unlink()
    agent.await_metric("delivered_files_total", 2)
    said = agent.stop()
    assert said.count("another user's symbolic link") == 1
    assert "delivering to out again" in said
    assert rows().counts("m") == {1: 1, 2: 1}


def test_the_cap_removes_this_hosts_oldest_files_and_no_others(group, children):
    old = Path("out/date=2020-01-01")
    own = [old / f"host=node1/20200101T00000{i}Z-{i:016}.parquet" for i in range(4)]
    others = [old / "host=node2" / own[0].name, old / "host=node1/notes.parquet"]
    for path in own + others:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(100_000))
    agent = Agent(children, group, {"output.max_disk": "400K"})
    run(*inside(group), linked_program(), 1, 1)
    agent.await_metric("delivered_files_total")
    assert agent.metrics()["expired_files_total"] == 2
    agent.stop()
    assert [path.exists() for path in own + others] == [False, False, True, True, True, True]


def test_the_cap_holds_while_the_store_is_down_and_says_what_it_drops(group, children):
    Path("out").write_text("not a folder")
    agent = Agent(children, group, {"output.rotate": "29s", **SPOOL})
    run(*inside(group), linked_program(), 1, 1)
    assert "1 file left in spool" in agent.stop()
    [newest] = Path("spool").iterdir()
    for second in range(40):
        shutil.copy(newest, f"spool/20200101T0000{second:02}Z-{0:016}.node1.ready")
    agent = Agent(children, group, {"output.max_disk": "64K", **SPOOL})
    agent.await_metric("dropped_files_total")
    left = sorted(Path("spool").glob("*.ready"))
    assert sum(path.stat().st_size for path in Path("spool").iterdir()) <= 64 << 10
    assert agent.metrics()["dropped_files_total"] == 41 - len(left)
    assert (left[-1], left[-2].name[:16]) == (newest, "20200101T000039Z")


def test_a_full_disk_is_an_error_that_keeps_what_was_saved(group, children):
    Path("spool").mkdir()
    config = write_config(group, {"output.rotate": "29s", "max_overhead": "off", **SPOOL})
    job = f"{linked_program()} 1 7; sleep 3; for m in $(seq 1500); do echo $m 1; done | $0"
    shell = f"""mount -t tmpfs -o size=28k,mode=700 none spool
{tracer()} --all --config {config}; status=$?
mount -o remount,size=1m spool; {tracer()} --all --config {config} -d 1ms 2> /dev/null
exit $status"""
    agent = children.start("unshare", "--mount", "sh", "-c", shell)
    eventually(lambda: agent.stderr.readline().startswith("tracing"))
    children.start(*inside(group), "sh", "-c", job, linked_program())
    agent.wait(90)
    assert agent.returncode == 1
    assert "No space left on device" in agent.stderr.read()
    assert rows().counts("m")[1] >= 7


def test_two_agents_cannot_share_a_spool(group, children):
    Agent(children, group)
    result = run(tracer(), "--all", "--config", "agent.toml", check=False)
    assert_problem(result, "another agent is using", "stop it")


def test_https_needs_a_certificate_that_is_trusted(group, children):
    """SeaweedFS is run without TLS, so this server only takes what it is sent."""
    facts = ("subjectAltName=IP:127.0.0.1", "basicConstraints=critical,CA:FALSE")
    making = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem -out cert.pem"
    run(require_tool("openssl"), *making.split(), *(w for it in facts for w in ("-addext", it)))
    taken = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_PUT(self):
            taken.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"https://127.0.0.1:{server.server_port}"
        settings = {"output.path": "s3://bucket", "s3.endpoint": endpoint, **SPOOL}
        settings["output.rotate"] = "29s"
        keys = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret", "NO_PROXY": "*"}
        agent = Agent(children, group, settings, env=keys)
        run(*inside(group), linked_program(), 1, 1)
        assert "certificate" in agent.stop()
        [waiting] = [path.read_bytes() for path in Path("spool").iterdir()]
        Agent(children, group, settings, env={**keys, "SSL_CERT_FILE": "cert.pem"}).stop()
        server.shutdown()
    assert taken == [waiting]


def test_s3_through_wrong_keys_an_outage_and_a_kill(group, children, tmp_path):
    s3 = S3Server(tmp_path / "s3")
    keys = f"[default]\naws_access_key_id = {s3.access_key}\naws_secret_access_key = "
    Path("keys").write_text(keys + "wrong")
    where = {"output.path": f"{s3.url}/a fleet/x", **SPOOL}
    settings = {"s3.endpoint": s3.endpoint, "s3.allow_http": True, "s3.credentials_file": "keys"}
    puppet = Puppet(children, *inside(group))

    # The server is not up yet, and the agent is killed with a file in its spool.
    agent = Agent(children, group, where, env=s3.env)
    make_files(agent, puppet, 1, "spool_files")
    agent.kill()
    [waiting] = Path("spool").glob("*.ready")
    shutil.copy(waiting, "copy")
    with s3:
        agent = Agent(children, group, where | settings)
        agent.await_metric("delivery_failures_total")
        assert s3.names() == []
        Path("keys").write_text(keys + s3.secret_key)
        puppet.do("gemm 2 2")
        agent.await_metric("delivered_files_total", 2)
        puppet.do("gemm 3 3")
        said = agent.announcement + agent.stop()
        # As if the answer to the first upload had been lost.
        shutil.copy("copy", waiting)
        Agent(children, group, where, env=s3.env).stop()
        assert sum(waiting.name.partition(".")[0] in key for key in s3.names()) == 1
        s3.download(Path("out"), "a fleet/x")
    assert rows().counts("m") == {1: 1, 2: 2, 3: 3}
    assert list(Path("spool").iterdir()) == []
    assert s3.secret_key not in said
    assert "Signature=" not in said
