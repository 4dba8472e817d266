"""What version 2 recorded about its data, for each kind of it, still holds."""

import json
import shutil

import pytest
from conftest import ROOT
from data_checks import preprocessing_of

SAMPLES = ROOT / "testdata/version2/preprocessing"
FLAGS = json.loads((SAMPLES / "flags.json").read_text())


@pytest.mark.parametrize("name", FLAGS)
def test_data_is_read_as_it_was_recorded(name, ortrain, tmp_path):
    shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True)
    scores = json.loads(ortrain("eval", f"{name}.out.onnx", *FLAGS[name][:2], "--json").stdout)
    stored = json.loads((SAMPLES / f"{name}.scores.json").read_text())
    assert scores["loss"] == pytest.approx(stored["loss"], rel=1e-5)

    # A checkpoint resumes only on data with the same fingerprint.
    job = ["run", f"{name}.onnx", *FLAGS[name], "--checkpoint", f"{name}.saved", "--resume", "--steps", 3]
    assert json.loads(ortrain(*job, "-o", "out.onnx", "--json").stdout)["resumed_steps"] == 2
    record = preprocessing_of(tmp_path / "out.onnx")
    for feature in record.get("features", []):  # the samples are from before missing values were filled
        assert feature.pop("fill", feature.get("mean")) == feature.get("mean")
    assert record == preprocessing_of(SAMPLES / f"{name}.out.onnx")
