"""Two hosts, as network namespaces with one link between them."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time

import pytest
from conftest import ROOT
from launchers import PIPES, is_mpich, on_hosts, on_request
from small_models import assert_same_weights, events_in, save_network, wait_for_steps

pytestmark = pytest.mark.unsanitized

ADDRESSES = ["192.0.2.1", "192.0.2.2"]  # reserved for examples, and known only within the namespaces
JOB = ["run", "model.onnx", "--data", "data.npz", "--batch-size", 25, "--lr", 1e-3, "--threads", 1]
SECONDS_TO_END = 5  # after the timeout, as docs/clusters.md states


def ip(*words):
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


class Hosts:
    def __init__(self, folder):
        self.folder = folder
        self.names = [f"ortrain-{os.getpid()}-{host}" for host in range(2)]
        self.made = []

    def create(self):
        for name in self.names:
            ip("netns", "add", name)
            self.made.append(name)
        first, second = self.names
        ip("-n", first, "link", "add", "eth0", "type", "veth", "peer", "name", "eth0", "netns", second)
        for name, address in zip(self.names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "eth0")
            ip("-n", name, "link", "set", "lo", "up")
            ip("-n", name, "link", "set", "eth0", "up")
        self.set_link("up")
        # In the place of ssh. A host has its own name too, or MPI would share memory between the two.
        self.script(
            "remote-shell",
            f"""case $1 in {ADDRESSES[0]}) name={first} ;; {ADDRESSES[1]}) name={second} ;; *) exit 1 ;; esac
            shift
            exec ip netns exec $name unshare --uts sh -c "echo $name >/proc/sys/kernel/hostname; $*" """,
        )
        # The launcher cannot pass on what a rank says beyond a cut.
        self.script("logged", 'exec "$@" 2>"rank${PMI_RANK:-$PMIX_RANK}.log"')

    def script(self, name, text):
        (self.folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (self.folder / name).chmod(0o755)

    def start(self, binary, *arguments, under=()):
        launcher = on_hosts(ADDRESSES, self.folder / "remote-shell")
        command = [*under, *launcher, self.folder / "logged", binary, *arguments]
        inside = ["ip", "netns", "exec", self.names[0]]
        return subprocess.Popen([*inside, *map(str, command)], cwd=self.folder, **PIPES)

    def set_link(self, state):
        ip("-n", self.names[1], "link", "set", "eth0", state)
        # The kernel may take a second to say so, and MPI passes over a device that is not running.
        while state == "up" and any("state UP" not in ip("-n", name, "link") for name in self.names):
            time.sleep(0.02)

    def processes(self):
        return [int(pid) for name in self.made for pid in ip("netns", "pids", name).split()]

    def runs(self, binary):
        for pid in self.processes():
            with contextlib.suppress(OSError):  # it has just ended
                if os.readlink(f"/proc/{pid}/exe") == str(binary):
                    return True
        return False

    def log(self, rank):
        return (self.folder / f"rank{rank}.log").read_text()

    def remove(self):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for name in self.made:
            ip("netns", "delete", name)


@pytest.fixture
def hosts(tmp_path):
    if os.geteuid() != 0 or not shutil.which("ip"):
        pytest.skip("network namespaces need root and iproute2")
    made = Hosts(tmp_path)
    try:
        made.create()
    except subprocess.CalledProcessError as error:
        made.remove()
        pytest.skip(f"cannot make network namespaces: {error.stderr}")
    yield made
    made.remove()


def finish(process, hosts):
    out, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors + hosts.log(0) + hosts.log(1)
    return json.loads(out)


@pytest.mark.parametrize(
    ("provider", "timeout"),
    [("cpu", 2), pytest.param("cuda", 3, marks=on_request), pytest.param("cpu", None, marks=on_request)],
)
def test_a_cut_link_ends_every_rank_in_time_and_the_run_resumes(provider, timeout, hosts, binary, tmp_path):
    under = [ROOT / "scripts/with-emulated-gpu"] if provider == "cuda" else []
    if under and not (ROOT / "build/emulation/libortrain_emulation.so").exists():
        pytest.skip("this ortrain was built without CUDA")
    save_network(tmp_path)
    job = [*JOB, "--provider", provider, "--shard-optimizer", "--json"]
    saving = [*job, "--checkpoint", "saved", "--resume", "--save-every", 5, "--metrics", "m.jsonl"]
    limit = ["--rank-timeout", timeout] if timeout else []
    seconds = timeout or 60

    process = hosts.start(binary, *saving, *limit, "--steps", 10**9, under=under)
    wait_for_steps(tmp_path / "m.jsonl", 12, process)
    hosts.set_link("down")
    cut = time.monotonic()
    # Open MPI's launcher outlives its ranks, as it waits for its helper on the other host.
    while hosts.runs(binary) or (is_mpich() and process.poll() is None):
        assert time.monotonic() - cut < seconds + SECONDS_TO_END, hosts.log(0) + hosts.log(1)
        time.sleep(0.05)
    print(f"the job ended {time.monotonic() - cut:.1f} s after the cut")
    for rank in (0, 1):
        assert f"error: rank {rank}: no answer from rank {1 - rank} for {seconds} s" in hosts.log(rank)

    hosts.set_link("up")
    process.communicate(timeout=120)
    assert process.returncode != 0
    steps = len(events_in(tmp_path / "m.jsonl")) + 10
    resumed = finish(hosts.start(binary, *saving, "--steps", steps, "-o", "parts.onnx", under=under), hosts)
    assert resumed["ranks"] == 2
    assert steps - 15 <= resumed["resumed_steps"] <= steps - 10
    finish(hosts.start(binary, *job, "--steps", steps, "-o", "whole.onnx", under=under), hosts)
    assert_same_weights(tmp_path / "parts.onnx", tmp_path / "whole.onnx")


@on_request
def test_a_link_that_comes_back_in_time_ends_nothing(hosts, binary, tmp_path):
    save_network(tmp_path)
    process = hosts.start(binary, *JOB, "--steps", 2000, "--metrics", "m.jsonl", "--json")
    wait_for_steps(tmp_path / "m.jsonl", 5, process)
    hosts.set_link("down")
    time.sleep(3)
    assert len(events_in(tmp_path / "m.jsonl")) < 2000
    hosts.set_link("up")
    assert finish(process, hosts)["ranks"] == 2
    assert len(events_in(tmp_path / "m.jsonl")) == 2000
