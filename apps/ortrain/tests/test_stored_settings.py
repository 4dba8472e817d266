"""Training graphs and trained models with settings of versions 2 and 3 keep their meaning."""

import json

import numpy as np
from conftest import ROOT
from small_models import run_in_onnxruntime, weights_of
from task_checks import ENCODER, POOLS, assert_descends, assert_near, json_of, ranking_loss, save_tokenizer

STORED = ROOT / "testdata/settings"


def stored_loss():
    rows = [json.loads(line).values() for line in (STORED / "pairs.jsonl").read_text().splitlines()]
    return ranking_loss(*zip(*rows, strict=True), pool=POOLS["max"])


def test_a_training_graph_with_a_new_head_has_the_loss_of_its_nodes(ortrain):
    graph, data = STORED / "version2.train.onnx", ROOT / "testdata/version1/data.npz"
    wanted = run_in_onnxruntime(graph, **np.load(data))["loss"]
    assert_near(json_of(ortrain, "eval", graph, "--data", data)["loss"], wanted)


def test_a_training_graph_keeps_its_task_and_that_tasks_options(ortrain, tmp_path):
    save_tokenizer(tmp_path)
    job = [STORED / "version3.train.onnx", "--data", STORED / "pairs.jsonl", "--tokenizer", "tokenizer.json"]
    assert_descends(ortrain, tmp_path, job, stored_loss(), **ENCODER)


def test_a_trained_model_keeps_them_too(ortrain):
    model = STORED / "version3.onnx"
    scores = json_of(ortrain, "eval", model, "--data", STORED / "pairs.jsonl")
    assert_near(scores["loss"], stored_loss()(**weights_of(model)))
