"""The mpiexec that starts ranks: $ORTRAIN_MPIEXEC, or else the one on PATH."""

import functools
import os
import shutil
import subprocess

import pytest

MPIEXEC = shutil.which(os.environ.get("ORTRAIN_MPIEXEC", "mpiexec"))
PIPES = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
OPEN_MPI_ANYWHERE = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]

# For tests that spend their time waiting for a timeout.
on_request = pytest.mark.skipif("ORTRAIN_MPIEXEC" not in os.environ, reason="scripts/test-clusters runs it")


@functools.cache
def is_mpich():
    if not MPIEXEC:
        pytest.skip("there is no mpiexec")
    return "HYDRA" in subprocess.run([MPIEXEC, "--version"], capture_output=True, text=True).stdout


def on_this_machine():
    """The first words of a command."""
    return [MPIEXEC, *(["-launcher", "fork", "-hosts", "localhost"] if is_mpich() else OPEN_MPI_ANYWHERE)]


def on_hosts(addresses, remote_shell):
    """The same for one rank on each host. They talk by TCP alone."""
    hosts = ",".join(addresses)
    if is_mpich():
        transport = ["-genv", "UCX_TLS", "tcp,self", "-genv", "FI_PROVIDER", "tcp"]
        shell = ["-launcher", "rsh", "-launcher-exec", remote_shell, "-localhost", addresses[0]]
        return [MPIEXEC, *transport, *shell, "-hosts", hosts, "-n", len(addresses)]
    transport = ["--mca", "pml", "ob1", "--mca", "btl", "tcp,self"]
    shell = ["--mca", "plm_rsh_agent", remote_shell]
    return [MPIEXEC, *OPEN_MPI_ANYWHERE, *transport, *shell, "--host", hosts, "-n", len(addresses)]
