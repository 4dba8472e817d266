"""`cmake --install`, the package, and the examples as projects of their own."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import ROOT
from data_checks import save_probe
from small_models import run_in_onnxruntime
from test_cuda import save_convnet
from test_cuda_libraries import ONE_STEP, Machine

pytestmark = pytest.mark.unsanitized

DIGITS = ROOT / "testdata/digits"
EXAMPLES = ROOT / "examples"
STRICT = "-Wall -Wextra -Wpedantic -Werror"
WITH_NEWER_PYTHON = [
    "env",
    f"ORTRAIN_ENVIRONMENT={ROOT}/packaging/environment.yml",
    ROOT / "scripts/with-env",
    "python",
]


def output_of(*words, **settings):
    done = subprocess.run(words, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def last_accuracy(output):
    return float(output.split()[-1])


@pytest.fixture(scope="module")
def installed(binary, tmp_path_factory):
    """Moved after it was installed."""
    folder = tmp_path_factory.mktemp("installed")
    output_of("cmake", "--install", binary.parents[1], "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def packaged(installed, tmp_path_factory):
    """What scripts/package compresses."""
    folder = tmp_path_factory.mktemp("packaged")
    shutil.copytree(installed, folder / "first", symlinks=True)
    output_of(sys.executable, ROOT / "packaging/bundle.py", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def wheel(packaged, binary, tmp_path_factory):
    """It has passed auditwheel."""
    folder = tmp_path_factory.mktemp("wheel")
    command = [*WITH_NEWER_PYTHON, ROOT / "packaging/make_wheel.py", packaged, binary.parents[1], folder]
    return output_of(*command).strip()


@pytest.fixture(scope="module", params=["3.11", "3.12"])
def venv(request, wheel, tmp_path_factory):
    """It takes NumPy from its Python, so that nothing is downloaded."""
    folder = tmp_path_factory.mktemp("venv")
    python = [sys.executable] if request.param == "3.11" else WITH_NEWER_PYTHON
    output_of(*python, "-m", "venv", "--system-site-packages", "--without-pip", folder)
    output_of(folder / "bin/python", "-m", "pip", "install", "--no-index", "--no-compile", wheel)
    return folder


def test_the_wheel_trains_from_the_shell_and_from_python_with_the_same_bits(venv, tmp_path):
    model, data = DIGITS / "model.onnx", DIGITS / "train.npz"
    output_of(venv / "bin/ortrain", "run", model, "--data", data, "-o", "shell.onnx", cwd=tmp_path, env={})
    script = f"import ortrain; ortrain.run('{model}', data='{data}', output='python.onnx')"
    output_of(venv / "bin/python", "-c", script, cwd=tmp_path, env={})
    assert (tmp_path / "python.onnx").read_bytes() == (tmp_path / "shell.onnx").read_bytes()


@pytest.mark.parametrize("venv", ["3.11"], indirect=True)
@pytest.mark.parametrize(
    "imports", ["pyarrow.parquet, onnx, onnxruntime, ortrain", "ortrain, pyarrow.parquet, onnx, onnxruntime"]
)
def test_the_wheel_shares_a_process_with_other_copies_of_its_libraries(venv, imports, tmp_path):
    save_probe(tmp_path, [1], 2)
    script = f"""if True:
        import {imports}
        pyarrow.parquet.write_table(pyarrow.table(dict(x=[1.0, 2.0], label=[0, 1])), "table.parquet")
        ortrain.run("model.onnx", data="table.parquet", output="out.onnx", report="run.html")
        onnx.checker.check_model("out.onnx")
        print(onnxruntime.InferenceSession("out.onnx").get_inputs()[0].name)"""
    assert output_of(venv / "bin/python", "-c", script, cwd=tmp_path, env={}) == "x\n"


@pytest.mark.parametrize("venv", ["3.11"], indirect=True)
def test_the_wheel_finds_nvidias_wheels_with_its_python_off_the_path(venv, binary, tmp_path):
    if not (binary.parents[1] / "emulation/libortrain_emulation.so").exists():
        pytest.skip("this ortrain was built without CUDA")
    machine = Machine(binary, tmp_path)
    (machine.site,) = venv.glob("lib/python3.11/site-packages")
    machine.install_wheels()
    machine.binary = venv / "bin/ortrain"
    save_convnet(machine.work)
    assert "step 1/1" in machine.run(*ONE_STEP)


def test_a_cmake_project_finds_it_and_trains(installed, tmp_path):
    flags = (f"-DCMAKE_PREFIX_PATH={installed}", f"-DCMAKE_CXX_FLAGS={STRICT}")
    output_of("cmake", "-G", "Ninja", "-S", EXAMPLES, "-B", tmp_path, *flags)
    output_of("cmake", "--build", tmp_path)
    result = tmp_path / "result.onnx"
    assert last_accuracy(output_of(tmp_path / "federated", DIGITS / "model.onnx", result)) > 0.9

    strokes = (np.arange(64) // 6 == np.arange(10)[:, None]).astype("f4").clip(0.25).reshape(10, 1, 8, 8)
    assert list(run_in_onnxruntime(result, image=strokes)["logits"].argmax(1)) == list(range(10))
    refused = subprocess.run([tmp_path / "federated", "missing.onnx", result], capture_output=True, text=True)
    assert (refused.returncode, "missing.onnx" in refused.stderr) == (2, True)


def test_a_c_program_finds_it_through_pkg_config_and_trains(packaged, tmp_path):
    search = os.environ | {"PKG_CONFIG_PATH": str(packaged / "lib/pkgconfig")}
    flags = output_of("pkg-config", "--cflags", "--libs", "ortrain", env=search).split()
    program = tmp_path / "accumulate"
    flags += ["-std=c99", *STRICT.split(), f"-Wl,-rpath,{packaged}/lib"]
    output_of(os.environ.get("CC", "cc"), EXAMPLES / "accumulate.c", *flags, "-o", program)
    assert last_accuracy(output_of(program, DIGITS / "model.onnx", tmp_path / "saved", env={})) > 0.8
    assert (tmp_path / "saved").exists()


def test_python_loads_it_and_trains(installed, ortrain, tmp_path):
    library = installed / "lib/libortrain.so"
    output = output_of(sys.executable, EXAMPLES / "digits.py", library, DIGITS, tmp_path / "result.onnx")
    scores = json.loads(ortrain("eval", "result.onnx", "--data", DIGITS / "test.npz", "--json").stdout)
    assert last_accuracy(output) == pytest.approx(scores["accuracy"], abs=1e-4)
    assert scores["accuracy"] > 0.95


def test_the_package_takes_only_glibc_from_the_machine(packaged, tmp_path):
    for program in ("bin/ortrain", "lib/libortrain.so"):
        loaded = re.findall(r"(\S+) => (\S+)", output_of("ldd", packaged / program))
        outside = {name.split(".")[0] for name, path in loaded if not path.startswith(str(packaged))}
        assert outside <= {"libc", "libm", "libdl", "librt", "libpthread"}
    words = ("run", DIGITS / "model.onnx", "--data", DIGITS / "train.npz", "-o", tmp_path / "result.onnx")
    assert "wrote" in output_of(packaged / "bin/ortrain", *words, env={})
    for package in ("ortrain", "libonnx", "libprotobuf", "libstdcxx", "cli11"):
        assert any((packaged / "share/licenses" / package).iterdir())


def test_the_package_finds_its_plugins(packaged, ortrain):
    assert output_of(packaged / "bin/ortrain", "--version", env={}) == ortrain("--version").stdout


def test_the_package_reads_parquet(packaged, tmp_path):
    save_probe(tmp_path, [1], 2)
    pq.write_table(pa.table({"x": [1.0, 2.0], "label": [0, 1]}), tmp_path / "table.parquet")
    words = ("eval", "model.onnx", "--data", "table.parquet", "--no-standardize", "--json")
    assert json.loads(output_of(packaged / "bin/ortrain", *words, cwd=tmp_path, env={}))["examples"] == 2


@pytest.mark.parametrize("variables", [{}, {"ORTRAIN": "bin/ortrain"}])
def test_the_packages_gpu_check_stops_at_a_failure_to_load_and_keeps_a_log(
    variables, packaged, binary, tmp_path
):
    emulation = binary.parents[1] / "emulation"
    if not (emulation / "libortrain_emulation.so").exists():
        pytest.skip("this ortrain was built without CUDA")
    no_driver = {"PATH": os.defpath, "LD_LIBRARY_PATH": str(emulation), "EMULATED_GPU_DRIVER": "0"}
    command = ["share/ortrain/scripts/gpu-check", tmp_path / "log"]
    done = subprocess.run(command, cwd=packaged, env=no_driver | variables, capture_output=True, text=True)
    assert done.returncode == 3
    assert "no NVIDIA driver" in done.stdout
    assert f"loaded {emulation}/libcudart.so.13" in done.stdout
    assert re.findall(r"^(?:passed|FAILED|not made) .*", done.stdout, re.M) == ["FAILED    loading"]
    assert (tmp_path / "log").read_text() == done.stdout


def test_the_recipe_and_the_wheel_have_the_version_of_the_binary(ortrain):
    version = ortrain("--version").stdout.split()[1]
    assert f"version: {version}\n" in (ROOT / "packaging/recipe.yaml").read_text()
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"] == version


def test_a_cmake_project_can_hold_it(tmp_path):
    """It only configures: to compile would double the time of a test run."""
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(host LANGUAGES CXX)
        include(FetchContent)
        FetchContent_Declare(ortrain SOURCE_DIR {ROOT})
        FetchContent_MakeAvailable(ortrain)
        add_executable(federated {EXAMPLES}/federated.cpp)
        target_link_libraries(federated PRIVATE ortrain::ortrain)""")
    output_of("cmake", "-G", "Ninja", "-S", tmp_path, "-B", tmp_path / "build", "-DORTRAIN_CUDA=OFF")
    commands = output_of("ninja", "-C", tmp_path / "build", "-t", "commands", "federated").splitlines()
    (compile_host,) = (command for command in commands if command.endswith("federated.cpp"))
    assert re.findall(r"-(?:I|isystem )(\S+)", compile_host) == [str(ROOT / "lib/api")]
    assert "libortrain.so" in commands[-1]
    assert not any("_test.cpp" in command for command in commands)
