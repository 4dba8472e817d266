"""--task embed, against sentence-transformers' losses and scores as formulas in numpy."""

import csv
import json

import numpy as np
import pytest
from small_models import (
    assert_close,
    assert_same_weights,
    events_in,
    integers,
    losses_in,
    normal,
    run_in_onnxruntime,
    save_model,
    weights_of,
)
from task_checks import (
    ENCODER,
    POOLS,
    TOKENS,
    assert_descends,
    assert_differentiates,
    assert_near,
    assert_says,
    checked_gradients,
    embeddings_of,
    ids_of,
    json_of,
    on_ranks,
    ranking_loss,
    retrieval_scores,
    save_encoder,
    save_files,
    save_table,
    sentences,
    tokens_of,
)

ANCHORS, POSITIVES, NEGATIVES = sentences(7, 1, longest=3), sentences(7, 2), sentences(7, 3, longest=8)
SCORES = np.array([0, 5, 2.5, 1, 2.5, 4, 1])
JOB = ["encoder", "--data", "pairs.jsonl"]
SGD = ["--optimizer", "sgd", "--lr", 0.02]
POOLING = "1_Pooling/config.json"


@pytest.fixture(autouse=True)
def encoder(tmp_path):
    save_encoder(tmp_path / "encoder")
    save_table(tmp_path / "pairs.jsonl", question=ANCHORS, answer=POSITIVES)
    return tmp_path / "encoder"


def cosines_of(first, second, weights=ENCODER):
    return (embeddings_of(first, weights) * embeddings_of(second, weights)).sum(1)


def scoring_loss(scores):
    return lambda **weights: np.mean((cosines_of(ANCHORS, POSITIVES, weights) - scores) ** 2)


def spearman(first, second):
    def ranks(values):
        return (values[:, None] > values).sum(1) + (values[:, None] == values).sum(1) / 2

    return np.corrcoef(ranks(first), ranks(second))[0, 1]


def assert_scores(got, wanted):
    assert {name: got[name] for name in wanted} == pytest.approx(wanted, abs=1e-6)


def predicted(ortrain, folder, model, texts, *flags):
    (folder / "texts.txt").write_text("".join(f"{text}\n" for text in texts))
    ortrain("predict", model, "--data", "texts.txt", "-o", "out.npz", *flags)
    return np.load(folder / "out.npz")["embeddings"]


def test_pairs_train_a_folder_that_ends_in_no_head(ortrain, tmp_path):
    notes = assert_descends(ortrain, tmp_path, JOB, ranking_loss(ANCHORS, POSITIVES), **ENCODER)
    assert "embed" in notes


def test_a_file_needs_the_task_named_and_remembers_it(ortrain, tmp_path):
    job = ["encoder/model.onnx", "--data", "pairs.jsonl", "--task", "embed", "--pooling", "max"]
    loss = ranking_loss(ANCHORS, POSITIVES, pool=POOLS["max"])
    assert_descends(ortrain, tmp_path, job, loss, **ENCODER)
    trained = weights_of(tmp_path / "out.onnx")
    assert_near(json_of(ortrain, "eval", "out.onnx", "--data", "pairs.jsonl")["loss"], loss(**trained))
    assert list(run_in_onnxruntime(tmp_path / "out.onnx", **tokens_of(ANCHORS))) == ["last_hidden_state"]


@pytest.mark.parametrize("negatives", [1, 2])
def test_each_anchor_meets_all_the_negatives(negatives, ortrain, tmp_path):
    columns = {f"negative_{n}": sentences(7, 3 + n, longest=8) for n in range(negatives)}
    save_table(tmp_path / "triplets.csv", anchor=ANCHORS, positive=POSITIVES, **columns)
    loss = ranking_loss(ANCHORS, POSITIVES, *columns.values())
    assert_descends(ortrain, tmp_path, ["encoder", "--data", "triplets.csv"], loss, **ENCODER)


@pytest.mark.parametrize("anchor", ["anchor", "query"])
def test_sorted_keys_keep_their_roles(anchor, ortrain, tmp_path):
    columns = {anchor: ANCHORS, "positive": POSITIVES, "negative": NEGATIVES}
    save_table(tmp_path / "pairs.jsonl", **dict(sorted(columns.items())))
    notes = assert_descends(ortrain, tmp_path, JOB, ranking_loss(ANCHORS, POSITIVES, NEGATIVES), **ENCODER)
    assert "the negatives are in 'negative'" in notes


def test_a_row_of_groups_above_the_header_is_skipped(ortrain, tmp_path):
    table = tmp_path / "scored.csv"
    save_table(table, sentence1=ANCHORS, sentence2=POSITIVES, score=SCORES / 5)
    table.write_text("Texts,,Rating\n" + table.read_text())
    assert_descends(ortrain, tmp_path, ["encoder", "--data", table], scoring_loss(SCORES / 5), **ENCODER)


@pytest.mark.parametrize(
    ("flags", "texts"),
    [
        ([], (NEGATIVES, ANCHORS, POSITIVES)),
        (["--ignore-column", "z"], (ANCHORS, POSITIVES)),
        (["--text-column", "a", "--text-column", "z"], (POSITIVES, NEGATIVES)),
    ],
)
def test_columns_count_in_the_files_order_but_for_keys(flags, texts, ortrain, tmp_path):
    keys = [f"key{n}" for n in range(7)]
    columns = {"id": keys, "z": NEGATIVES, "query_id": keys, "m": ANCHORS, "year": range(7), "a": POSITIVES}
    save_table(tmp_path / "pairs.jsonl", **columns, uuid=keys)
    assert_near(json_of(ortrain, "eval", *JOB, *flags)["loss"], ranking_loss(*texts)(**ENCODER))


@pytest.mark.parametrize(("column", "top"), [("score", 5), ("label", 1)])
def test_scored_pairs_fit_their_cosine(column, top, ortrain, tmp_path):
    save_table(tmp_path / "pairs.jsonl", first=ANCHORS, second=POSITIVES, **{column: SCORES / 5 * top})
    flags = ["--max-score", top] if top > 1 else []
    loss = scoring_loss(SCORES / 5)
    assert_descends(ortrain, tmp_path, [*JOB, *flags], loss, **ENCODER)
    again = json_of(ortrain, "eval", "out.onnx", "--data", "pairs.jsonl")
    assert_near(again["loss"], loss(**weights_of(tmp_path / "out.onnx")))


def test_a_score_beyond_the_scale_is_refused_with_the_flag_that_helps(ortrain, tmp_path):
    save_table(tmp_path / "pairs.jsonl", first=ANCHORS, second=POSITIVES, score=SCORES)
    for flags in ([], ["--max-score", 4]):
        assert_says(ortrain("run", *JOB, *flags, status=2).stderr, "pairs.jsonl", "line 2", "--max-score 5")
    ortrain("run", *JOB, "--max-score", 5)


@pytest.mark.parametrize("pooling", ["cls", "max", "last"])
def test_each_pooling_leaves_the_padding_out(pooling, ortrain, tmp_path):
    loss = ranking_loss(ANCHORS, POSITIVES, pool=POOLS[pooling])
    assert_descends(ortrain, tmp_path, [*JOB, "--pooling", pooling], loss, **ENCODER)


@pytest.mark.parametrize("pooling", ["mean", "max", "last"])
def test_arrays_may_be_padded_on_the_left(pooling, ortrain, tmp_path):
    tokens = tokens_of(POSITIVES, side="left")
    np.savez(tmp_path / "tokens.npz", **tokens)
    ortrain("predict", "encoder", "--data", "tokens.npz", "--pooling", pooling, "-o", "out.npz")
    (states,) = run_in_onnxruntime(tmp_path / "encoder/model.onnx", **tokens).values()
    rows = zip(states, tokens["attention_mask"], strict=True)
    wanted = np.array([POOLS[pooling](row[mask == 1]) for row, mask in rows])
    assert_near(np.load(tmp_path / "out.npz")["embeddings"], wanted / np.linalg.norm(wanted, axis=1)[:, None])


@pytest.mark.parametrize(
    ("key", "pooling"), [("cls_token", "cls"), ("max_tokens", "max"), ("lasttoken", "last")]
)
def test_the_folder_says_how_to_pool(key, pooling, encoder, ortrain, tmp_path):
    save_files(encoder, {POOLING: {"pooling_mode_mean_tokens": False, f"pooling_mode_{key}": True}})
    wanted = embeddings_of(POSITIVES, pool=POOLS[pooling])
    assert_near(predicted(ortrain, tmp_path, "encoder", POSITIVES), wanted)


def test_the_flag_overrides_the_folder_and_the_trained_folder_follows(encoder, ortrain, tmp_path):
    save_files(encoder, {POOLING: {"pooling_mode_cls_token": True, "include_prompt": True}})
    ortrain("run", *JOB, *SGD, "--pooling", "last", "-o", "tuned")
    config = json.loads((tmp_path / "tuned" / POOLING).read_text())
    assert {key for key, value in config.items() if value is True} == {
        "pooling_mode_lasttoken",
        "include_prompt",
    }
    wanted = embeddings_of(POSITIVES, weights_of(tmp_path / "tuned/model.onnx"), POOLS["last"])
    assert_near(predicted(ortrain, tmp_path, "tuned", POSITIVES), wanted)


def test_an_output_for_each_text_is_taken_as_it_is(encoder, ortrain, tmp_path):
    nodes = """first = Constant<value_int = 0>()  start = Gather<axis = 1>(last_hidden_state, first)
        sentence_embedding = Sin(start)"""
    save_encoder(encoder, more_outputs=", float[n, 4] sentence_embedding", more_nodes=nodes)
    save_files(encoder, {POOLING: {"pooling_mode_max_tokens": True}})

    def pool(states):
        return np.sin(states[0])

    assert_descends(ortrain, tmp_path, JOB, ranking_loss(ANCHORS, POSITIVES, pool=pool), **ENCODER)
    wanted = embeddings_of(POSITIVES, weights_of(tmp_path / "out.onnx"), pool)
    assert_near(predicted(ortrain, tmp_path, "out.onnx", POSITIVES), wanted)


@pytest.mark.parametrize(("flags", "length"), [([], 3), (["--max-length", 2], 2)])
def test_texts_are_cut_as_the_folder_says(flags, length, encoder, ortrain, tmp_path):
    save_files(encoder, {"sentence_bert_config.json": {"max_seq_length": 3}})
    wanted = embeddings_of([" ".join(text.split()[:length]) for text in NEGATIVES])
    assert_near(predicted(ortrain, tmp_path, "encoder", NEGATIVES, *flags), wanted)


def test_arrays_of_tokens_go_by_their_texts_names(ortrain, tmp_path):
    texts = {"anchor.": ANCHORS, "positive.": POSITIVES, "negative.": NEGATIVES}
    arrays = {name: array for text in texts for name, array in tokens_of(texts[text], text).items()}
    np.savez(tmp_path / "tokens.npz", **arrays)
    job = ["encoder", "--data", "tokens.npz"]
    assert_descends(ortrain, tmp_path, job, ranking_loss(*texts.values()), **ENCODER)


@pytest.mark.parametrize(
    ("ranks", "parts", "columns"),
    [(1, 2, 2), (1, 3, 3), (1, 7, 2), (2, 1, 2), (3, 1, 3), (2, 2, 3)],
)
def test_the_negatives_are_the_whole_batchs_however_it_is_divided(ranks, parts, columns, ortrain, tmp_path):
    texts = dict(
        zip(["anchor", "positive", "negative"][:columns], [ANCHORS, POSITIVES, NEGATIVES], strict=False)
    )
    save_table(tmp_path / "pairs.jsonl", **texts)
    run = on_ranks(ranks, tmp_path) if ranks > 1 else ortrain
    job = [*JOB, "--batch-size", 7, "--accumulate", parts]
    assert_descends(run, tmp_path, job, ranking_loss(*texts.values()), **ENCODER)


@pytest.mark.parametrize(
    ("ranks", "flags", "scored"),
    [
        (1, "--accumulate 3", False),
        (1, "--accumulate 3", True),
        (2, "", False),
        (3, "--shard-optimizer", False),
        (3, "--accumulate 2", False),
    ],
)
def test_a_divided_run_is_the_whole_one(ranks, flags, scored, encoder, ortrain, tmp_path):
    """With dropout, uneven parts, many lengths, and a last batch that leaves some without an example."""
    save_encoder(encoder, dropout=0.25)
    scores = {"score": integers(5, 23) / 4} if scored else {}
    save_table(tmp_path / "pairs.jsonl", first=sentences(23, 1), second=sentences(23, 2, longest=8), **scores)
    job = ["run", *JOB, *SGD, "--batch-size", 7, "--epochs", 2, "--val-data", "pairs.jsonl"]
    whole = json_of(ortrain, *job, "-o", "whole.onnx", "--metrics", "whole.jsonl")
    run = on_ranks(ranks, tmp_path) if ranks > 1 else ortrain
    divided = json_of(run, *job, *flags.split(), "-o", "parts.onnx", "--metrics", "parts.jsonl")
    assert_close(losses_in(tmp_path / "parts.jsonl"), losses_in(tmp_path / "whole.jsonl"))
    assert_same_weights(tmp_path / "parts.onnx", tmp_path / "whole.onnx", 1e-5)
    score = "spearman" if scored else "mrr"
    assert divided["eval"][score] == pytest.approx(whole["eval"][score])


def test_the_validation_loss_has_the_whole_batchs_negatives_too(ortrain):
    result = json_of(ortrain, "run", *JOB, "--val-data", "pairs.jsonl", "--batch-size", 7, "--accumulate", 3)
    assert_near(result["eval_before"]["loss"], ranking_loss(ANCHORS, POSITIVES)(**ENCODER))


def test_the_texts_of_a_pair_draw_their_own_dropout(encoder, ortrain, tmp_path):
    """Or else a text would have a cosine of 1 with itself, and SimCSE would learn nothing."""
    save_encoder(encoder, dropout=0.5)
    save_table(tmp_path / "pairs.jsonl", first=POSITIVES, second=POSITIVES, score=np.ones(7))
    result = json_of(ortrain, "run", *JOB, *SGD, "--val-data", "pairs.jsonl")
    assert result["eval_before"]["loss"] < 1e-10 < 1e-3 < result["loss"]


@pytest.mark.unsanitized
def test_a_budget_keeps_the_whole_batchs_negatives(ortrain, tmp_path):
    layers = "".join(f"z{n} = MatMul(h{n}, w{n})  h{n + 1} = Tanh(z{n})  " for n in range(4))
    weights = {f"w{n}": normal(32, 32, seed=n) / 4 for n in range(4)}
    signature = f"({TOKENS}) => (float[n, t, 32] h4)"
    nodes = f"ids = Mul(input_ids, attention_mask)  h0 = Gather(table, ids)  {layers}"
    save_model(tmp_path / "deep.onnx", signature, nodes, table=normal(999, 32), **weights)
    arrays = {}
    for seed, text in enumerate(["anchor", "positive"]):
        arrays[f"{text}.input_ids"] = integers(999, 16, 512, seed=seed)
        arrays[f"{text}.attention_mask"] = np.arange(512) <= integers(512, 16, 1, seed=seed)
    np.savez(tmp_path / "tokens.npz", **arrays)
    job = ["deep.onnx", "--task", "embed", "--data", "tokens.npz", "--batch-size", 16, *SGD]
    whole = json_of(ortrain, "run", *job, "-o", "whole.onnx")
    budget = whole["planned_bytes"] - json_of(ortrain, "plan", *job)["arena_bytes"] // 3
    tight = json_of(ortrain, "run", *job, "-o", "tight.onnx", "--max-memory", budget)
    assert tight["planned_bytes"] <= budget
    assert_close(tight["loss"], whole["loss"])
    assert_same_weights(tmp_path / "tight.onnx", tmp_path / "whole.onnx", 1e-6)


def save_queries(path):
    """Some positives answer several anchors or are negatives too, and two differ only in unknown words."""
    anchors, positives, negatives = sentences(29, 4), sentences(29, 5), sentences(29, 6)
    positives[20:25] = positives[:5]
    negatives[:3] = positives[10:13]
    anchors[7], positives[7], positives[8] = "emu", "elk", "ape"
    save_table(path, anchor=anchors, positive=positives, negative=negatives)
    return anchors, positives, negatives


@pytest.mark.parametrize(("ranks", "batch_size"), [(1, 64), (1, 4), (3, 7)])
def test_a_positive_is_ranked_among_all_the_distinct_documents(ranks, batch_size, ortrain, tmp_path):
    texts = save_queries(tmp_path / "queries.jsonl")
    run = on_ranks(ranks, tmp_path) if ranks > 1 else ortrain
    job = ["encoder", "--data", "queries.jsonl", "--val-data", "queries.jsonl", "--batch-size", batch_size]
    result = json_of(run, "run", *job, *SGD, "-o", "out.onnx")
    assert_scores(result["eval_before"], {**retrieval_scores(*texts), "examples": 29})
    assert_scores(result["eval"], retrieval_scores(*texts, weights=weights_of(tmp_path / "out.onnx")))
    assert result["eval"]["accuracy"] is None
    assert "spearman" not in result["eval"]


def test_one_embedding_for_all_texts_comes_last(ortrain, tmp_path):
    unknown = [f"word{n}" for n in range(12)]
    save_table(tmp_path / "pairs.jsonl", anchor=unknown, positive=unknown)
    assert_scores(json_of(ortrain, "eval", *JOB), {"recall@10": 0, "mrr": 1 / 12, "loss": np.log(12)})


@pytest.mark.parametrize(("ranks", "batch_size"), [(1, 64), (1, 4), (2, 5)])
def test_spearman_is_of_all_the_pairs_with_ties_sharing_their_ranks(ranks, batch_size, ortrain, tmp_path):
    first, second, scores = sentences(21, 4), sentences(21, 5), integers(6, 21)
    first[:3], second[:3] = ["cat"] * 3, ["dog"] * 3
    save_table(tmp_path / "pairs.jsonl", first=first, second=second, score=scores)
    run = on_ranks(ranks, tmp_path) if ranks > 1 else ortrain
    flags = ["--val-data", "pairs.jsonl", "--max-score", 5, "--batch-size", batch_size]
    got = json_of(run, "run", *JOB, *SGD, *flags)["eval_before"]
    cosines = cosines_of(first, second)
    assert_scores(got, {"spearman": spearman(cosines, scores), "loss": np.mean((cosines - scores / 5) ** 2)})
    assert "mrr" not in got


@pytest.mark.parametrize("score", ["mrr", "recall@5"])
def test_the_best_model_by_a_rank_is_kept(score, ortrain, tmp_path):
    texts = save_queries(tmp_path / "queries.jsonl")
    flags = ["--val-data", "queries.jsonl", "--epochs", 8, "--lr", 0.3, "--metrics", "log", "-o", "tuned"]
    result = json_of(ortrain, "run", *JOB, *flags, "--keep-best", score)
    best = max(events_in(tmp_path / "log", "eval"), key=lambda event: event[score])
    assert result["best_step"] == best["step"]
    assert_scores(best, retrieval_scores(*texts, weights=weights_of(tmp_path / "tuned/model.onnx")))


def test_predict_gives_unit_vectors_in_the_datas_order(ortrain, tmp_path):
    texts = sentences(19, 8, longest=8)
    assert_near(predicted(ortrain, tmp_path, "encoder", texts, "--batch-size", 4), embeddings_of(texts))
    table = ortrain("predict", *JOB, "--text-column", "answer").stdout
    header, *rows = csv.reader(table.splitlines())
    assert header == ["example", "value_0", "value_1", "value_2", "value_3"]
    assert_near(np.array(rows)[:, 1:].astype(float), embeddings_of(POSITIVES))


def test_a_run_resumes_to_the_bit_but_not_with_another_pooling(encoder, ortrain, tmp_path):
    save_encoder(encoder, dropout=0.25)
    job = ["run", *JOB, "--lr", 0.01, "--batch-size", 3]
    ortrain(*job, "--steps", 7, "-o", "whole")
    job += ["--checkpoint", "saved", "--resume", "-o", "parts"]
    ortrain(*job, "--steps", 2)
    assert_says(ortrain(*job, "--steps", 7, "--pooling", "cls", status=2).stderr, "--pooling", "cls")
    assert json_of(ortrain, *job, "--steps", 7)["resumed_steps"] == 2
    assert_same_weights(tmp_path / "parts/model.onnx", tmp_path / "whole/model.onnx")


def test_resuming_with_another_scale_warns(ortrain, tmp_path):
    save_table(tmp_path / "pairs.jsonl", first=ANCHORS, second=POSITIVES, score=SCORES)
    job = ["run", *JOB, *SGD, "--checkpoint", "saved", "--resume"]
    ortrain(*job, "--max-score", 5)
    assert_says(ortrain(*job, "--max-score", 10, "--epochs", 2).stderr, "warning", "--max-score")


def test_a_training_graph_takes_an_anchor_and_a_positive_of_their_own_lengths(ortrain, tmp_path):
    ortrain("build-grad", "encoder", "--pooling", "last", "-o", "graph.onnx")
    feeds = tokens_of(ANCHORS, "anchor.") | tokens_of(POSITIVES, "positive.")
    loss = ranking_loss(ANCHORS, POSITIVES, pool=POOLS["last"])
    assert_differentiates(run_in_onnxruntime(tmp_path / "graph.onnx", **feeds), loss, **ENCODER)
    job = ["graph.onnx", "--data", "pairs.jsonl", "--tokenizer", "encoder/tokenizer.json"]
    assert_descends(ortrain, tmp_path, job, loss, **ENCODER)


@pytest.mark.parametrize("data", [[], ["--data", "pairs.jsonl"]])
def test_check_grad_passes(data, ortrain):
    assert checked_gradients(ortrain, "encoder", *data) == set(ENCODER)


def test_it_plans_and_runs_without_data(ortrain):
    assert {"anchor.input_ids", "positive.input_ids"} <= set(json_of(ortrain, "plan", "encoder")["inputs"])
    assert json_of(ortrain, "run", "encoder")["steps"] == 10


@pytest.mark.parametrize(
    ("command", "columns", "advice"),
    [
        ("run", {"a": ANCHORS, "b": POSITIVES, "c": NEGATIVES, "d": ANCHORS}, ["a", "b"]),
        ("run", {"a": ANCHORS, "b": POSITIVES, "c": NEGATIVES, "score": SCORES / 5}, ["a", "b"]),
        ("run", {"a": ANCHORS, "b_id": POSITIVES}, ["a", "b_id"]),
        ("predict", {"a": ANCHORS, "b": POSITIVES}, ["b"]),
    ],
)
def test_columns_that_are_in_doubt_must_be_named(command, columns, advice, ortrain, tmp_path):
    save_table(tmp_path / "pairs.jsonl", **columns)
    assert_says(ortrain(command, *JOB, status=2).stderr, "pairs.jsonl", "'a'", "--text-column")
    ortrain(command, *JOB, *(f"--text-column={name}" for name in advice))


def test_arrays_of_one_text_are_no_pairs(ortrain, tmp_path):
    np.savez(tmp_path / "tokens.npz", **tokens_of(ANCHORS))
    assert "anchor.input_ids" in ortrain("run", "encoder", "--data", "tokens.npz", status=2).stderr


@pytest.mark.parametrize(
    "files",
    [{POOLING: {"pooling_mode_weightedmean_tokens": True}}, {"2_Dense/config.json": {"out_features": 2}}],
)
def test_a_folder_that_pools_otherwise_needs_the_flag(files, encoder, ortrain):
    save_files(encoder, files)
    assert_says(ortrain("run", *JOB, status=3).stderr, next(iter(files)).split("/")[0], "--pooling")
    ortrain("run", *JOB, "--pooling", "mean")


def test_tokens_are_averaged_only_with_a_mask_though_the_model_need_not_read_it(encoder, ortrain, tmp_path):
    def save(inputs):
        signature = f"({inputs}) => (float[n, t, 3] last_hidden_state)"
        save_model(
            encoder / "model.onnx", signature, "last_hidden_state = Gather(table, input_ids)", table=table
        )

    table = ENCODER["table"]
    save("int64[n, t] input_ids")
    assert_says(ortrain("run", *JOB, status=2).stderr, "last_hidden_state", "attention_mask")
    save(TOKENS)
    sums = np.array([table[ids_of(text)].sum(0) for text in POSITIVES])
    assert_near(
        predicted(ortrain, tmp_path, "encoder", POSITIVES), sums / np.linalg.norm(sums, axis=1)[:, None]
    )


def test_a_classifier_is_no_embedding_model(ortrain, tmp_path):
    nodes = "rows = Gather(table, input_ids)  logits = ReduceMax<keepdims = 0, axes = [1]>(rows)"
    save_model(
        tmp_path / "head.onnx",
        "(int64[n, t] input_ids) => (float[n, 2] logits)",
        nodes,
        13,
        table=normal(12, 2),
    )
    assert "no embedding" in ortrain("plan", "head.onnx", "--task", "embed", status=2).stderr
