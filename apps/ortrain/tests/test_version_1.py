"""What version 1 stored goes on by its rules, where today's would choose otherwise."""

import json
import shutil

import pytest
from conftest import ROOT
from small_models import assert_same_weights


@pytest.mark.parametrize("name", ["clones", "roles"])
def test_a_checkpoint_ends_as_its_run_did(name, ortrain, tmp_path):
    shutil.copytree(ROOT / "testdata/version1/rules", tmp_path, dirs_exist_ok=True)
    job = ["run", f"{name}.onnx", "--data", f"{name}.npz", "--batch-size", 5, "-o", "out.onnx"]
    for steps in (3, 4):  # the second resumes a checkpoint of today's format
        ortrain(*job, "--checkpoint", f"{name}.saved", "--resume", "--steps", steps)
    assert_same_weights(tmp_path / "out.onnx", tmp_path / f"{name}.whole.onnx", 1e-6)


def test_a_checkpoint_on_images_resumes(ortrain, tmp_path):
    shutil.copytree(ROOT / "testdata/version1/images", tmp_path, dirs_exist_ok=True)
    job = ["run", "model.onnx", "--data", "data", "--checkpoint", "saved", "--resume", "-o", "out.onnx"]
    assert json.loads(ortrain(*job, "--steps", 2, "--json").stdout)["resumed_steps"] == 2
    ortrain("predict", "out.onnx", "--data", "data", "-o", "out.csv")
    assert (tmp_path / "out.csv").read_text() == ortrain("predict", "trained.onnx", "--data", "data").stdout


@pytest.mark.parametrize("name", ["clones", "pair", "tokens"])
def test_a_training_graph_is_not_taken_for_an_edited_one(name, ortrain, tmp_path):
    shutil.copytree(ROOT / "testdata/version1/rules", tmp_path, dirs_exist_ok=True)
    done = ortrain("run", f"{name}.train.onnx", "--data", f"{name}.npz", "--json")
    assert json.loads(done.stdout)["examples"] == 10
