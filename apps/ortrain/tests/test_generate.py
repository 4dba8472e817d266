"""`generate`, against greedy decoding in onnxruntime and the probabilities of a softmax."""

import numpy as np
import pytest
from chat_checks import save_chat_model
from small_models import run_in_onnxruntime, save_model
from task_checks import WORDS, assert_says, ids_of, save_encoder, save_files, save_tokenizer, sentences
from writer_checks import END, greedy, save_writer

LONG = " ".join(sentences(20, 1)).split()


def wanted(folder, prompt, count, end=END):
    save_writer(folder / "plain")
    return greedy(
        lambda ids: run_in_onnxruntime(folder / "plain/model.onnx", input_ids=np.array([ids]))["logits"][0],
        ids_of(prompt),
        count,
        end,
    )


@pytest.mark.parametrize("has_cache", [False, True])
@pytest.mark.parametrize("length", [2, 32, 33, 66])
def test_greedy_text_is_the_same_across_blocks(has_cache, length, ortrain, tmp_path):
    save_writer(tmp_path / "lm", has_cache)
    prompt, count = " ".join(LONG[:length]), 70 if length == 2 else 6
    done = ortrain("generate", "lm", "--prompt", prompt, "--max-new-tokens", count)
    assert done.stdout == wanted(tmp_path, prompt, count) + "\n"
    assert "cut short" in done.stderr


def test_it_stops_at_an_end_token_and_at_the_models_limit(ortrain, tmp_path):
    save_writer(tmp_path / "lm", has_cache=True)
    assert ortrain("generate", "lm", "--prompt", "ant bee").stdout.strip() == wanted(tmp_path, "ant bee", 95)
    end = WORDS.index(wanted(tmp_path, "ant bee", 8).split()[-1])
    save_files(tmp_path / "lm", {"generation_config.json": {"eos_token_id": [END, end]}})
    done = ortrain("generate", "lm", "--prompt", "ant bee")
    assert (done.stdout.strip(), done.stderr) == (wanted(tmp_path, "ant bee", 8, end), "")
    assert_says(ortrain("generate", "lm", "--prompt", "ant " * 97, status=2).stderr, "97 tokens", "takes 96")


@pytest.mark.parametrize(
    ("flags", "config", "shares"),
    [
        (["--temperature", 1], {}, [0.5, 0.3, 0.2]),
        (["--temperature", 0.5], {}, [25 / 38, 9 / 38, 4 / 38]),
        (["--top-p", 0.7], {}, [5 / 8, 3 / 8, 0]),
        ([], {"do_sample": True, "top_p": 0.7}, [5 / 8, 3 / 8, 0]),
        ([], {"temperature": 0.7}, [1, 0, 0]),
    ],
)
def test_tokens_are_drawn_by_their_probabilities(flags, config, shares, ortrain, tmp_path):
    table = np.full((len(WORDS), len(WORDS)), -50, "f4")
    table[:, 2:5] = np.log([0.5, 0.3, 0.2])
    save_tokenizer(tmp_path)
    save_files(tmp_path, {"generation_config.json": config})
    signature = f"(int64[n, t] input_ids) => (float[n, t, {len(WORDS)}] logits)"
    save_model(tmp_path / "lm.onnx", signature, "logits = Gather(table, input_ids)", table=table)
    job = ["generate", "lm.onnx", "--prompt", "ant", "--max-new-tokens", 1000, *flags]
    words = ortrain(*job).stdout.split()
    np.testing.assert_allclose([words.count(word) / 1000 for word in WORDS[2:5]], shares, atol=0.05)
    assert (ortrain(*job, "--seed", 1).stdout.split() == words) == (shares[0] == 1)


def test_the_chat_template_frames_the_prompt(ortrain, tmp_path):
    save_chat_model(tmp_path)
    job = ["generate", ".", "--max-new-tokens", 8, "--prompt"]
    framed = ortrain(*job, "<|system|>Be brief<|end|>\n<|user|>Hello<|end|>\n<|assistant|>", "--raw").stdout
    assert ortrain(*job, "Hello", "--system", "Be brief").stdout == framed
    assert ortrain(*job, "Hello", "--raw").stdout != framed


def test_what_cannot_be_answered_says_why(ortrain, tmp_path):
    save_writer(tmp_path / "lm")
    save_encoder(tmp_path / "encoder")
    assert_says(ortrain("generate", "lm", status=2).stderr, "--prompt")
    assert_says(
        ortrain("generate", "lm", "--prompt", "ant", "--system", "bee", status=2).stderr, "chat template"
    )
    assert_says(
        ortrain("generate", "encoder", "--prompt", "ant", status=2).stderr, "embed", "ortrain predict"
    )
