"""--version, the examples in --help, and completion."""

import re
import shlex
import subprocess

import pytest


def test_the_version_comes_first_and_then_what_the_binary_has(ortrain):
    first, providers, *rest = ortrain("--version").stdout.splitlines()
    assert re.fullmatch(r"ortrain \d+\.\d+\.\d+", first)
    assert {"cpu", "reference"} <= set(providers.removeprefix("providers: ").split(", "))
    libraries = dict(line.strip().rsplit(" ", 1) for line in rest if line.startswith("  "))
    assert {"ONNX", "Protobuf", "hwy"} <= set(libraries)
    assert all(re.fullmatch(r"\d+(\.\d+)+", version) for version in libraries.values())


def test_each_command_shows_an_example_with_its_own_flags(ortrain):
    for command in re.findall(r"^  (\S+) ", ortrain("--help").stdout, re.MULTILINE):
        flags, example = ortrain(command, "--help").stdout.split("Example:")
        assert f"ortrain {command}" in " ".join(example.split())
        assert set(re.findall(r"--[a-z-]+", example)) <= set(re.findall(r"--[a-z-]+", flags))


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("bu", ["build-grad"]),
        ("run --val-s", ["--val-split"]),
        ("build-grad model.onnx --format o", ["onnx", "ort-artifacts"]),
        ("plan --precision = b", ["bf16"]),
    ],
)
def test_bash_completes_commands_flags_and_values(ortrain, typed, offered):
    words = ["ortrain", *typed.split()]
    script = f"""{ortrain("completion", "bash").stdout}
        COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}
        _ortrain
        echo "${{COMPREPLY[@]}}" """
    assert subprocess.check_output(["bash", "-c", script], text=True).split() == offered


def test_help_with_a_command_is_that_commands_help(ortrain):
    assert ortrain("help", "run").stdout == ortrain("run", "--help").stdout
    assert "no command 'walk'" in ortrain("help", "walk", status=2).stderr
