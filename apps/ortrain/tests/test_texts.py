"""Text for classifiers and language models, against the `tokenizers` package and onnxruntime."""

import csv
import json

import numpy as np
import pytest
from data_checks import assert_reads_as, preprocessing_of, refusal, scores
from small_models import cross_entropy, events_in, normal, run_in_onnxruntime, save_model
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

TICKETS = [
    ("The printer is on fire", "hardware"),
    (
        'I was charged twice, and "support" never wrote back.\nPlease refund one of the two payments',
        "billing",
    ),
    ("Mot de passe oublié", "access"),
    ("画面が映らない", "hardware"),
    ("Счёт не пришёл вовремя, и платёж задержан", "billing"),
    ("Locked out", "access"),
]
TEXTS = [text for text, _ in TICKETS]
QUEUES = np.array([2, 1, 0, 2, 1, 0])
WORDS = 400
TOKENIZER = ["--tokenizer", "tokenizer.json"]
TICKET_FLAGS = ["--data", "tickets.csv", "--text-column", "body", "--label-column", "queue", *TOKENIZER]
HEAD = ["--pool", "mean", "--new-head", 3]
LANGUAGE = ["--loss", "causal-lm"]


def word_piece():
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    special = ["[UNK]", "[CLS]", "[SEP]", "[PAD]"]
    tokenizer.train_from_iterator(TEXTS, trainers.WordPieceTrainer(vocab_size=160, special_tokens=special))
    return tokenizer


def byte_pairs(*special):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=WORDS,
        special_tokens=["<|endoftext|>", *special],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    tokenizer.train_from_iterator(TEXTS, trainer)
    return tokenizer


END, PAD = 0, 3


def padded(rows, filler, length=0):
    length = length or max(map(len, rows))
    return np.array([[*row, *[filler] * (length - len(row))] for row in rows])


def save_encoder(folder, inputs=("input_ids", "attention_mask", "token_type_ids"), length="t", words=WORDS):
    """Every id, type and position leaves its mark on the hidden states."""
    nodes = """
        count = Shape<start=1>(input_ids)  places = Slice(positions, zero, count)
        tokens = Gather(table, input_ids)  placed = Add(tokens, places)
    """
    typed = "kinds = Gather(types, token_type_ids)  sum = Add(placed, kinds)  hidden = Tanh(sum)"
    save_model(
        folder / "model.onnx",
        f"({', '.join(f'int64[n, {length}] {name}' for name in inputs)}) => (float[n, {length}, 4] hidden)",
        nodes + (typed if "token_type_ids" in inputs else "hidden = Tanh(placed)"),
        table=normal(words, 4),
        positions=normal(128, 4),
        zero=np.array([0]),
        **({"types": normal(2, 4)} if "token_type_ids" in inputs else {}),
    )


def save_csv(path, header, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])


def save_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def feeds_of(encodings, length=0):
    return {
        "input_ids": padded([each.ids for each in encodings], PAD, length),
        "attention_mask": padded([each.attention_mask for each in encodings], 0, length),
        "token_type_ids": padded([each.type_ids for each in encodings], 0, length),
    }


@pytest.fixture
def bert(tmp_path):
    tokenizer = word_piece()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    save_encoder(tmp_path)
    save_csv(tmp_path / "tickets.csv", ["Id", "Body", "Queue"], [(n, *row) for n, row in enumerate(TICKETS)])
    return tokenizer


@pytest.mark.parametrize("pair", [False, True])
@pytest.mark.parametrize("most", [128, 9])
def test_texts_and_pairs_are_the_tokenizers(ortrain, tmp_path, bert, pair, most):
    bert.enable_truncation(most)
    feeds = feeds_of([bert.encode(text, str(n) if pair else None) for n, text in enumerate(TEXTS)])
    flags = [*TICKET_FLAGS, "--max-length", most, *["--text-column", "id"] * pair]
    notes = assert_reads_as(ortrain, tmp_path, flags, both=HEAD, **feeds, labels=QUEUES)
    assert ("cut to 9 tokens" in notes) == (most == 9)


def test_a_model_of_fixed_length(ortrain, tmp_path, bert):
    save_encoder(tmp_path, length=12)
    bert.enable_truncation(12)
    feeds = feeds_of(bert.encode_batch(TEXTS), 12)
    assert_reads_as(ortrain, tmp_path, TICKET_FLAGS, both=HEAD, **feeds, labels=QUEUES)
    assert "12 tokens at most" in refusal(ortrain, *TICKET_FLAGS, *HEAD, "--max-length", 13)


def test_texts_are_cut_to_the_models_positions(ortrain, tmp_path, bert):
    texts = [TEXTS[1] * 20, *TEXTS[1:]]
    save_csv(tmp_path / "tickets.csv", ["body", "queue"], zip(texts, QUEUES, strict=True))
    bert.enable_truncation(128)
    feeds = feeds_of(bert.encode_batch(texts))
    assert_reads_as(ortrain, tmp_path, TICKET_FLAGS, both=HEAD, **feeds, labels=QUEUES)


def test_without_a_mask_the_length_does_not_depend_on_the_batch(ortrain, tmp_path, bert):
    save_encoder(tmp_path, ["input_ids"])
    ids = feeds_of(bert.encode_batch(TEXTS))["input_ids"]
    assert_reads_as(ortrain, tmp_path, TICKET_FLAGS, both=HEAD, input_ids=ids, labels=QUEUES)
    save_csv(tmp_path / "short.csv", ["body", "queue"], TICKETS[-1:])
    logits = run_in_onnxruntime(tmp_path / "out.onnx", input_ids=ids[-1:])["logits"]
    assert scores(ortrain, "short.csv")["loss"] == pytest.approx(cross_entropy(logits, QUEUES[-1:]), rel=1e-5)


def test_buckets_lose_nothing_and_the_model_carries_its_tokenizer(ortrain, tmp_path, bert):
    rows = [(text * (1 + n % 3), queue) for n in range(9) for text, queue in TICKETS]
    save_csv(tmp_path / "tickets.csv", ["body", "queue"], rows)
    flags = [*TICKET_FLAGS, *HEAD, "--batch-size", 4, "--max-length", 50, "--metrics", "log.jsonl"]
    ortrain("run", "model.onnx", *flags, "-o", "out.onnx")
    assert len(events_in(tmp_path / "log.jsonl")) == 14
    assert preprocessing_of(tmp_path / "out.onnx")["classes"] == ["access", "billing", "hardware"]

    (tmp_path / "tokenizer.json").unlink()
    bert.enable_truncation(50)
    feeds = feeds_of(bert.encode_batch([text for text, _ in rows]))
    logits = run_in_onnxruntime(tmp_path / "out.onnx", **feeds)["logits"]
    got = scores(ortrain, "tickets.csv", "--batch-size", 4)
    assert got["loss"] == pytest.approx(cross_entropy(logits, np.tile(QUEUES, 9)), rel=1e-5)
    assert got["examples"] == 54


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--label-column queue --tokenizer tickets.csv", "--tokenizer tickets.csv"),
        (
            "--label-column queue --tokenizer tokenizer.json --text-column subject",
            "only 'Id', 'Body', 'Queue'",
        ),
        ("--tokenizer tokenizer.json", "with --label-column"),
        ("--tokenizer tokenizer.json --prompt-column body", "add --loss causal-lm"),
    ],
)
def test_text_that_cannot_be_read_says_what_to_do(ortrain, bert, flags, message):
    assert message in refusal(ortrain, "--data", "tickets.csv", *HEAD, *flags.split())


def test_another_models_tokenizer_is_refused(ortrain, tmp_path, bert):
    save_encoder(tmp_path, words=50)
    assert "use the model's own tokenizer.json" in refusal(ortrain, *TICKET_FLAGS, *HEAD)


def test_an_empty_text_is_named_with_its_line(ortrain, tmp_path, bert):
    save_csv(tmp_path / "tickets.csv", ["body", "queue"], [*TICKETS[:3], (" ", "access")])
    assert "line 6: 'body' has no value" in refusal(ortrain, *TICKET_FLAGS, *HEAD)


def save_decoder(folder, *special):
    """Each position sees the sum of the tokens so far. Returns what encodes a text."""
    tokenizer = byte_pairs(*special)
    tokenizer.save(str(folder / "tokenizer.json"))
    save_model(
        folder / "model.onnx",
        f"(int64[n, t] input_ids, int64[n, t] attention_mask) => (float[n, t, {WORDS}] logits)",
        "e = Gather(table, input_ids)  past = CumSum(e, one)  h = Tanh(past)  q = MatMul(h, q_proj)  "
        "logits = MatMul(q, unembed)",
        table=normal(WORDS, 4) / 4,
        q_proj=normal(4, 4),
        unembed=normal(4, WORDS),
        one=np.array(1),
    )
    return lambda text: tokenizer.encode(text).ids


def examples_of(rows):
    """Each row is a list of stretches, which are ids and whether they are scored."""
    ids = [[token for tokens, _ in row for token in tokens] for row in rows]
    labels = [[token if scored else -100 for tokens, scored in row for token in tokens] for row in rows]
    mask = padded([[1] * len(row) for row in ids], 0)
    return {"input_ids": padded(ids, END), "attention_mask": mask, "labels": padded(labels, -100)}


def joined(folder, asked, said):
    """The stretches of a prompt and its response. A token that spans the two is the response's."""
    encoding = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(asked + said)
    count = sum(end <= len(asked) for _, end in encoding.offsets)
    return [(encoding.ids[:count], False), ([*encoding.ids[count:], END], True)]


def packed(stream, length):
    return examples_of([[(stream[at : at + length], True)] for at in range(0, len(stream) - 1, length)])


# The longest is tokenized in pieces.
@pytest.mark.parametrize(
    ("copies", "length", "line_end"), [(1, 16, "\r\n"), (1, 16, "\r"), (400, 128, "\r\n")]
)
def test_plain_text_is_packed(ortrain, tmp_path, copies, length, line_end):
    encode = save_decoder(tmp_path)
    text = "\n\n".join(TEXTS * copies)
    (tmp_path / "book.txt").write_bytes(text.replace("\n", line_end).encode("utf-8-sig"))
    flags = ["--data", "book.txt", *TOKENIZER, "--max-length", length]
    assert_reads_as(ortrain, tmp_path, flags, both=LANGUAGE, **packed([*encode(text), END], length))


def test_documents_are_packed_with_an_end_after_each(ortrain, tmp_path):
    encode = save_decoder(tmp_path)
    save_records(tmp_path / "notes.jsonl", [{"text": text, "source": "desk"} for text in TEXTS])
    stream = [token for text in TEXTS for token in [*encode(text), END]]
    flags = ["--data", "notes.jsonl", *TOKENIZER, "--max-length", 16]
    assert_reads_as(ortrain, tmp_path, flags, both=LANGUAGE, **packed(stream, 16))


@pytest.mark.parametrize(
    ("names", "flags"),
    [
        (("prompt", "response"), []),
        (("Prompt", "completion"), []),
        (("in", "out"), ["--prompt-column", "in", "--response-column", "out"]),
    ],
)
def test_only_responses_are_scored(ortrain, tmp_path, names, flags):
    save_decoder(tmp_path)
    save_records(tmp_path / "chat.jsonl", [dict(zip(names, row, strict=True)) for row in TICKETS])
    arrays = examples_of([joined(tmp_path, *ticket) for ticket in TICKETS])
    flags = ["--data", "chat.jsonl", *TOKENIZER, *flags]
    assert_reads_as(ortrain, tmp_path, flags, both=[*LANGUAGE, "--lora", "*q_proj*"], **arrays)

    labels = arrays.pop("labels")
    logits = run_in_onnxruntime(tmp_path / "out.onnx", **arrays)["logits"]
    got = scores(ortrain, "chat.jsonl", "--batch-size", 2)
    assert got["loss"] == pytest.approx(cross_entropy(logits[:, :-1], labels[:, 1:]), rel=1e-5)
    assert got["perplexity"] == pytest.approx(np.exp(got["loss"]))


def test_a_prompts_own_tokens_are_not_scored_where_the_response_changes_them(ortrain, tmp_path):
    save_decoder(tmp_path)
    tokenizer = Tokenizer(models.BPE({"<|endoftext|>": END, "a": 1, "Ċ": 2, "ĊĊ": 3}, [("Ċ", "Ċ")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    save_records(tmp_path / "chat.jsonl", [{"prompt": "a\n\n", "response": "a"}])
    arrays = examples_of([joined(tmp_path, "a\n\n", "a")])
    assert_reads_as(ortrain, tmp_path, ["--data", "chat.jsonl"], both=LANGUAGE, **arrays)


def test_a_prompt_that_leaves_no_room_is_left_out(ortrain, tmp_path):
    save_decoder(tmp_path)
    pairs = [("Locked", " out"), (TEXTS[1] * 3, " no"), ("Locked", TEXTS[1] * 3)]
    save_csv(tmp_path / "chat.csv", ["prompt", "response"], pairs)
    rows = [joined(tmp_path, *pair) for pair in pairs[::2]]
    arrays = {name: array[:, :16] for name, array in examples_of(rows).items()}
    flags = ["--data", "chat.csv", *TOKENIZER, "--max-length", 16]
    notes = assert_reads_as(ortrain, tmp_path, flags, both=LANGUAGE, **arrays)
    assert "left out: 1, the first on line 3" in notes


def test_conversations_score_the_assistant(ortrain, tmp_path):
    encode = save_decoder(tmp_path, "<|im_start|>", "<|im_end|>")
    turns = [
        ("system", "Sort"),
        ("user", "Locked out"),
        ("assistant", "access"),
        ("user", "Fire"),
        ("assistant", "run"),
    ]
    messages = [{"role": role, "content": content} for role, content in turns]
    save_records(tmp_path / "chat.jsonl", [{"messages": messages}, {"messages": messages[1:3]}])
    system = "<|im_start|>system\nSort<|im_end|>\n"
    asked = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n".format
    first = (encode("access<|im_end|>"), True)
    second = [(encode("\n" + asked("Fire")), False), (encode("run<|im_end|>"), True)]
    rows = [
        [(encode(system + asked("Locked out")), False), first, *second],
        [(encode(asked("Locked out")), False), first],
    ]
    assert_reads_as(
        ortrain, tmp_path, ["--data", "chat.jsonl", *TOKENIZER], both=LANGUAGE, **examples_of(rows)
    )

    save_records(tmp_path / "chat.jsonl", [{"messages": messages}, {"messages": messages[:2]}])
    assert "line 2: no message has the role assistant" in refusal(
        ortrain, "--data", "chat.jsonl", *TOKENIZER, *LANGUAGE
    )
    for role in ("assitant", "model"):
        save_records(tmp_path / "chat.jsonl", [{"messages": [*messages, {"role": role, "content": "Yes"}]}])
        assert f"has the role '{role}'" in refusal(ortrain, "--data", "chat.jsonl", *TOKENIZER, *LANGUAGE)
