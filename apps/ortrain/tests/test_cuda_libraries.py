"""How the plugins find NVIDIA's libraries. The doubles lie where each installer would put the real ones,
which cannot train without a GPU, so a run that ends well has found them all there."""

import os
import shutil
import struct
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
from small_models import save_linear
from test_cuda import CUDA, JOB, save_convnet

pytestmark = pytest.mark.unsanitized

WHEELS = {
    "libcudart.so.13": ("nvidia_cuda_runtime", "cu13"),
    "libcublasLt.so.13": ("nvidia_cublas", "cu13"),
    "libnvrtc.so.13": ("nvidia_cuda_nvrtc", "cu13"),
    "libcudnn.so.9": ("nvidia_cudnn_cu13", "cudnn"),
    "libnccl.so.2": ("nvidia_nccl_cu13", "nccl"),
}
ONE_STEP = [*JOB, *CUDA, "--steps", "1"]


class Machine:
    """A Python with nothing installed, and an environment that names no library."""

    def __init__(self, binary, folder):
        self.binary, self.folder, self.work = binary, folder, folder / "work"
        self.work.mkdir()
        venv.create(folder / "venv", symlinks=True)
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": folder / "venv"}))
        self.path = f"{folder}/venv/bin:/usr/bin:/bin"

    def put(self, folder, names=WHEELS):
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            (folder / name).symlink_to(self.binary.parents[1] / "emulation/libortrain_emulation.so")
        return folder

    def install_wheels(self):
        for name, (wheel, folder) in WHEELS.items():
            self.put(self.site / "nvidia" / folder / "lib", [name])
            (self.site / f"{wheel}-1.0.dist-info").mkdir()

    def run(self, *arguments, status=0, under=(), **variables):
        environment = {"PATH": self.path} | {name: str(value) for name, value in variables.items()}
        command = [*under, self.binary, *arguments]
        done = subprocess.run(
            command, cwd=self.work, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert done.returncode == status, done.stderr
        return done.stderr


@pytest.fixture
def machine(binary, tmp_path):
    if not (binary.parents[1] / "emulation/libortrain_emulation.so").exists():
        pytest.skip("this ortrain was built without CUDA")
    return Machine(binary, tmp_path)


def write_program(path, commands):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{commands}\n")
    path.chmod(0o755)


def test_wheels_are_found_through_a_shim_for_python(machine):
    save_convnet(machine.work)
    machine.install_wheels()
    write_program(machine.folder / "shims/python3", f'exec {machine.folder}/venv/bin/python "$@"')
    machine.run(*ONE_STEP, PATH=f"{machine.folder}/shims:/usr/bin:/bin")


def test_ranks_find_nccl_in_its_wheel(machine):
    if not all(
        (machine.binary.parents[1] / f"lib/ortrain/libortrain_{x}.so").exists() for x in ("mpi", "nccl")
    ):
        pytest.skip("this ortrain was built without MPI or NCCL")
    save_linear(machine.work)
    machine.install_wheels()
    two_ranks = [shutil.which("mpiexec"), "-launcher", "fork", "-hosts", "localhost", "-n", "2"]
    machine.run(*ONE_STEP, under=two_ranks, EMULATED_GPU_TRACE="trace")
    assert "ncclAllReduce" in (machine.work / "trace").read_text()


def test_conda_is_found_when_it_is_active_or_on_the_path(machine):
    save_convnet(machine.work)
    prefix = machine.put(machine.folder / "conda/lib").parent
    (prefix / "conda-meta").mkdir()
    (prefix / "bin").mkdir()
    machine.run(*ONE_STEP, CONDA_PREFIX=prefix)
    machine.run(*ONE_STEP, PATH=f"{machine.path}:{prefix}/bin")


def test_a_toolkit_is_found_by_its_variable_or_its_compiler(machine):
    save_convnet(machine.work)
    prefix = machine.put(machine.folder / "cuda/lib64").parent
    write_program(prefix / "bin/nvcc", "")
    machine.run(*ONE_STEP, CUDA_HOME=prefix)
    machine.run(*ONE_STEP, PATH=f"{machine.path}:{prefix}/bin")


def test_a_wheel_for_cuda_12_is_passed_over(machine):
    save_convnet(machine.work)
    (machine.site / "nvidia_cudnn_cu12-9.1.dist-info").mkdir()
    (machine.put(machine.site / "nvidia/cudnn/lib", []) / "libcudnn.so.9").write_text("no library")
    machine.run(*ONE_STEP, CUDA_HOME=machine.put(machine.folder / "cuda/lib64").parent)


def test_the_working_folder_supplies_no_code(machine):
    save_convnet(machine.work)
    for folder in (".", "lib", "lib64"):
        (machine.work / folder).mkdir(exist_ok=True)
        for name in [*WHEELS, "libortrain_cuda.so"]:
            (machine.work / folder / name).write_text("no library")
    (machine.work / "conda-meta").mkdir()
    mark = machine.folder / "ran"
    for name in ("python3", "nvcc", "bin/python3", "bin/nvcc"):
        write_program(machine.work / name, f"echo >{mark}")
    (machine.work / "sitecustomize.py").write_text(f"open('{mark}', 'w')")

    toolkit = machine.put(machine.folder / "cuda/lib64").parent
    write_program(toolkit / "bin/nvcc", "")
    relative = dict.fromkeys(
        ["LD_LIBRARY_PATH", "PYTHONPATH", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"], ":.:lib"
    )
    machine.run(*ONE_STEP, PATH=f":.:./bin/.:{machine.path}:{toolkit}/bin", ORTRAIN_PLUGINS="", **relative)
    assert not mark.exists()


def test_only_a_convolution_needs_cudnn(machine):
    folder = machine.put(machine.folder / "lib", set(WHEELS) - {"libcudnn.so.9"})
    save_linear(machine.work)
    machine.run(*ONE_STEP, ORTRAIN_CUDA_PATH=folder)
    save_convnet(machine.work)
    error = machine.run(*ONE_STEP, status=3, ORTRAIN_CUDA_PATH=folder)
    assert "cannot find cuDNN 9 (libcudnn.so.9)" in error
    assert "pip install nvidia-cudnn-cu13" in error


@pytest.mark.parametrize("name", ["libcudart.so.13", "libcublasLt.so.13", "libnvrtc.so.13"])
def test_a_missing_library_is_named_with_its_remedy(name, machine):
    save_linear(machine.work)
    folder = machine.put(machine.folder / "lib", set(WHEELS) - {name})
    error = machine.run(*ONE_STEP, status=3, ORTRAIN_CUDA_PATH=folder)
    assert f"({name}); install it with `pip install 'cuda-toolkit[" in error


@pytest.mark.parametrize("part", ["libnvrtc-builtins.so.13.2", "libcudnn_engines_precompiled.so.9"])
def test_the_parts_beside_a_library_are_loaded_with_it(part, machine):
    save_convnet(machine.work)
    folder = machine.put(machine.folder / "lib")
    (folder / part).write_text("cut short")
    assert f"{folder / part}: " in machine.run(*ONE_STEP, status=3, ORTRAIN_CUDA_PATH=folder)


def test_a_plan_needs_none_of_them(machine):
    save_convnet(machine.work)
    loaded = machine.run("plan", *JOB[1:], *CUDA, ORTRAIN_CUDA_PATH=os.devnull, LD_DEBUG="files")
    assert "libortrain_cuda.so" in loaded
    assert not [name for name in WHEELS if name in loaded]


def test_the_plugin_has_machine_code_for_each_generation(machine):
    """A fat binary's entries have their kind first, 2 for machine code, and their architecture at byte 28."""
    plugin = (machine.binary.parents[1] / "lib/ortrain/libortrain_cuda.so").read_bytes()
    start = plugin.index(struct.pack("<IHH", 0xBA55ED50, 1, 16)) + 16
    at, end = start, start + struct.unpack_from("<Q", plugin, start - 8)[0]
    entries = set()
    while at < end:
        kind, header, payload, architecture = struct.unpack_from("<H2xIQ12xI", plugin, at)
        entries.add(f"{'sm' if kind == 2 else 'compute'}_{architecture}")
        at += header + payload
    assert entries == {"sm_75", "sm_80", "sm_90", "sm_100", "sm_120", "compute_75"}
