"""`ortrain tokenize` against the `tokenizers` package, on small tokenizers that are trained here."""

# ruff: noqa: RUF001 (the texts have look-alike letters on purpose)

import base64
import json
import random
import struct
import subprocess

import pytest
from tokenizers import AddedToken, BertWordPieceTokenizer, Regex, Tokenizer, models, processors, trainers
from tokenizers import decoders as dec
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

SENTENCES = [
    "The baker's ovens aren't cold; we'll light them at 4:30, and THEY'RE hot by 1234567 o'clock.",
    "Größere Bäckereien öffnen früh. Ça coûte 3,50 € à l'unité. İzmir'de ılık ekmek. Bánh mì nướng giòn.",
    "ΟΔΟΣ του φούρνου. Хлеб ещё тёплый! الخُبز ساخن ١٢٣ לֶחֶם חם रोटी गरम है ४५ ขนมปังร้อน",
    "面包还是热的。パンはまだ温かいです、ｶﾞｽ。빵이 따뜻해요 ＡＢＣ ﬁne ½ Ⅻ x²",
    "def bake(n):\r\n\tif n >= 10:\n\n        return a_b[n] ** 2  # ##ing ▁ok",
    "👩🏽‍🍳 🥖🇫🇷 e\u0301\u0323 \u1100\u1161\u11a8 ...!!! aaaaaaa",
]
ODD = [
    *" \t\n\r\v\f\0\x1c\x7f\x85\xa0\xad\u180e\u2003\u200b\u200d\u2028\u3000\ufeff\ufffd\U0010ffff",
    *"\u0301\u0323\u0345\u07fd\u11a7\u11a8\uac00\u212b\u017f\U000105d2\u0307ʬ᚛",
    *[
        "  ",
        "   ",
        "'S",
        "'ll",
        "12",
        "[CLS]",
        "[MASK]",
        "<s>",
        "</s>",
        "<mask>",
        "<end>",
        "<end>>",
        "RYE",
        "rye",
    ],
]
LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPECIAL = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "<s>", "</s>"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


def jumble(count):
    """Cuttings of the sentences, with odd characters between them."""
    rng = random.Random(0)

    def cutting():
        sentence = rng.choice(SENTENCES)
        start = rng.randrange(len(sentence))
        return sentence[start : start + rng.randrange(12)] if rng.random() < 0.4 else rng.choice(ODD)

    return ["".join(cutting() for _ in range(rng.randrange(14))) for _ in range(count)]


TEXTS = SENTENCES + ODD + ["", "a" * 100, "a" * 101] + jumble(400)


def trained(splitter, normalizer=None, framer=None, *, word_piece=False, marks=None, **options):
    marks = marks or {}
    if word_piece:
        tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
        trainer = trainers.WordPieceTrainer(vocab_size=700, special_tokens=SPECIAL)
    else:
        tokenizer = Tokenizer(models.BPE(**marks, **options))
        trainer = trainers.BpeTrainer(vocab_size=900, special_tokens=SPECIAL, **marks)
    tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.post_processor = normalizer, splitter, framer
    # The texts' other characters stay unknown.
    tokenizer.train_from_iterator(SENTENCES * 3 + TEXTS[-30:], trainer)
    return json.loads(tokenizer.to_str())


def with_tokens(description, tokens):
    """Adds to the model's own vocabulary, where no merge leads to them."""
    vocabulary = description["model"]["vocab"]
    for token in tokens:
        vocabulary.setdefault(token, len(vocabulary))
    return description


def byte_level(*args, **options):
    return with_tokens(trained(*args, **options), sorted(pre.ByteLevel.alphabet()))


def template(single, pair):
    return processors.TemplateProcessing(single, pair, [(token, i) for i, token in enumerate(SPECIAL)])


def bert(**options):
    framer = template("[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1")
    return trained(pre.BertPreTokenizer(), norm.BertNormalizer(**options), framer, word_piece=True)


def old_gpt2():
    description = byte_level(pre.ByteLevel(add_prefix_space=False), None, processors.ByteLevel())
    model = description["model"]
    model["merges"] = [" ".join(pair) for pair in model["merges"]]
    del model["type"], model["byte_fallback"], description["pre_tokenizer"]["use_regex"]
    return description


def llama_3():
    splitter = pre.Sequence(
        [pre.Split(Regex(LLAMA_3_WORDS), "isolated"), pre.ByteLevel(False, use_regex=False)]
    )
    framer = processors.Sequence([processors.ByteLevel(), template("<s> $A", "<s> $A <s>:1 $B:1")])
    return with_tokens(byte_level(splitter, norm.NFC(), framer, ignore_merges=True), ["RYE", "'S"])


def sentence_piece(splitter, normalizer=None, known_bytes=BYTES):
    description = trained(splitter, normalizer, unk_token="[UNK]", fuse_unk=True, byte_fallback=True)
    return with_tokens(description, known_bytes)


RULES = {
    "\t": " ",
    "\n": " ",
    "\xa0": " ",
    "\x1c": "",
    "\u200b": "",
    "½": "1⁄2",
    "ﬁ": "fi",
    "Ａ": "A",
    "²": "2",
}
RULES |= {"e\u0301": "é", "\u1100\u1161": "가", "ｶﾞ": "ガ", "ｶ": "カ", "\r": " "}


def charsmap(rules):
    """SentencePiece's double-array trie, with a block of 256 units for each node's children."""
    keys = {old.encode(): new.encode() + b"\0" for old, new in rules.items()}
    nodes = sorted({key[:length] for key in keys for length in range(len(key) + 1)})
    units, replacements = [0] * 256 * (len(nodes) + 1), b""
    block = {node: 256 * (number + 1) for number, node in enumerate(nodes)}
    for node in nodes:
        at, label = (block[node[:-1]] ^ node[-1], node[-1]) if node else (0, 0)
        units[at] = (at ^ block[node]) << 10 | (node in keys) << 8 | label
        if node in keys:
            units[block[node]] = 1 << 31 | len(replacements)
            replacements += keys[node]
    return struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units) + replacements


def unigram(splitter, normalizer, extra=(), **options):
    tokenizer = Tokenizer(models.Unigram())
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    tokenizer.post_processor = template("$A </s>", "$A </s> $B </s>")
    trainer = trainers.UnigramTrainer(vocab_size=400, special_tokens=SPECIAL, unk_token="[UNK]")
    tokenizer.train_from_iterator(SENTENCES * 3 + TEXTS[-30:], trainer)
    description = json.loads(tokenizer.to_str())
    description["model"]["vocab"] += [[token, -20.0] for token in extra]
    description["model"] |= options
    return description


def t5():
    return unigram(pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace()]), norm.Precompiled(charsmap(RULES)))


def word_level():
    description = trained(pre.Whitespace(), norm.NFD(), word_piece=True)
    description["model"] = {"type": "WordLevel", "vocab": description["model"]["vocab"], "unk_token": "[UNK]"}
    return description


FAMILIES = {
    "t5": t5,
    "unigram with bytes": lambda: unigram(
        pre.Sequence([pre.Digits(), pre.Metaspace(prepend_scheme="first")]),
        norm.Sequence([norm.Nmt(), norm.NFKC(), norm.Replace(Regex(" {2,}"), " ")]),
        BYTES[:0xF0],
        byte_fallback=True,
    ),
    "word level": word_level,
    "bert": bert,
    "cased bert": lambda: bert(lowercase=False),
    "accented bert": lambda: bert(strip_accents=False, clean_text=False, handle_chinese_chars=False),
    "spelled-out bert": lambda: trained(
        pre.Whitespace(),
        norm.Sequence([norm.NFKD(), norm.Lowercase(), norm.StripAccents(), norm.Strip()]),
        processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1)),
        word_piece=True,
    ),
    "gpt2": old_gpt2,
    "roberta": lambda: byte_level(
        pre.ByteLevel(), None, processors.RobertaProcessing(("</s>", 5), ("<s>", 4))
    ),
    "smollm2": lambda: byte_level(pre.Sequence([pre.Digits(True), pre.ByteLevel(False)])),
    "llama 3 and qwen": llama_3,
    "llama 2": lambda: sentence_piece(None, norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])),
    "mistral": lambda: sentence_piece(pre.Metaspace(prepend_scheme="first", split=False)),
    "missing bytes": lambda: sentence_piece(pre.Metaspace(), norm.NFKC(), BYTES[:0xE0]),
    "affixes": lambda: trained(
        pre.Sequence([pre.WhitespaceSplit(), pre.Punctuation("contiguous"), pre.Digits(False)]),
        norm.Replace(Regex(r"\s{2,}|\p{Han}|\u00AD"), " "),
        marks={"continuing_subword_prefix": "##", "end_of_word_suffix": "</w>"},
        unk_token="[UNK]",
    ),
}


@pytest.fixture
def tokenize(ortrain, tmp_path):
    def run(description, texts, *flags, status=0):
        (tmp_path / "tokenizer.json").write_text(json.dumps(description))
        (tmp_path / "texts").write_text("".join(json.dumps(text) + "\n" for text in texts))
        words = ["texts", "--tokenizer", "tokenizer.json", "--json-input", "--json", *flags]
        done = ortrain("tokenize", *words, status=status)
        return done.stderr if status else json.loads(done.stdout)["encodings"]

    return run


def expected(description, texts, max_length):
    reference = Tokenizer.from_str(json.dumps(description))
    if not max_length:
        return reference.encode_batch(texts)
    # In two steps, since version 0.23.1 stops encoding early and then mistakes which of a pair is longer.
    bare = Tokenizer.from_str(json.dumps(description | {"post_processor": None}))
    reference.enable_truncation(max_length)
    parts = [[text] if isinstance(text, str) else [text[0], ("", text[1])] for text in texts]
    return [reference.post_process(*bare.encode_batch(part)) for part in parts]


@pytest.fixture
def compare(tokenize):
    def run(description, texts, max_length=None):
        flags = ["--max-length", max_length] if max_length else []
        plain, traced = (tokenize(description, texts, *flags, *more) for more in ([], ["--offsets"]))
        for text, ours, with_offsets, theirs in zip(
            texts, plain, traced, expected(description, texts, max_length), strict=True
        ):
            assert ours == {"ids": theirs.ids, "type_ids": theirs.type_ids}, ascii(text)
            assert with_offsets == ours | {"offsets": list(map(list, theirs.offsets))}, ascii(text)

    return run


@pytest.mark.parametrize("family", FAMILIES)
def test_ids_and_offsets_are_those_of_tokenizers(compare, family):
    description = FAMILIES[family]()
    compare(description, TEXTS)
    pairs = list(zip(TEXTS[:150], TEXTS[150:300], strict=True)) + [(text, text) for text in SENTENCES]
    for max_length in (None, 11, 24):
        compare(description, SENTENCES + pairs, max_length)


@pytest.mark.parametrize("family", ["bert", "roberta", "llama 2", "mistral"])
@pytest.mark.parametrize("normalized", [False, True])
def test_added_tokens(compare, family, normalized):
    tokenizer = Tokenizer.from_str(json.dumps(FAMILIES[family]()))
    tokenizer.add_special_tokens([AddedToken("<mask>", lstrip=True, normalized=normalized)])
    tokenizer.add_tokens(
        [
            AddedToken("<end>", rstrip=True, normalized=normalized),
            AddedToken("<end>>", normalized=normalized),
            AddedToken("[MASK]", lstrip=True, rstrip=True, normalized=not normalized),
            AddedToken("RYE", single_word=True, normalized=normalized),
            AddedToken("  ", normalized=normalized),
            AddedToken("e", single_word=True, normalized=normalized),
        ]
    )
    description = json.loads(tokenizer.to_str())
    description["added_tokens"][-3]["id"] += 50  # which `tokenizers` ignores
    compare(description, TEXTS)


@pytest.mark.parametrize(
    "behavior", ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
)
def test_split_behaviors(compare, behavior):
    description = trained(None, marks={"continuing_subword_prefix": "##"}, unk_token="[UNK]")
    tokenizer = Tokenizer.from_str(json.dumps(description))
    for pattern in (" ", Regex(r"[\s\d]|^\p{Lu}|e$"), Regex("a*")):
        for invert in (False, True):
            tokenizer.pre_tokenizer = pre.Split(pattern, behavior, invert)
            compare(json.loads(tokenizer.to_str()), TEXTS[:200])


def spelling_bytes(normalizer, splitter):
    """Has a token for each byte at a word's start and one for it elsewhere, so its ids hide nothing."""
    letters = sorted(pre.ByteLevel.alphabet())
    vocabulary = {token: i for i, token in enumerate(letters + ["##" + letter for letter in letters])}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], continuing_subword_prefix="##"))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre.Sequence([*splitter, pre.ByteLevel(False, use_regex=False)])
    return json.loads(tokenizer.to_str())


@pytest.mark.parametrize("stages", ["bert", "marks", "composition"])
def test_characters_that_unicode_has_added_or_changed(compare, stages):
    """`tokenizers` goes by several versions of Unicode. These blocks are where they disagree."""
    blocks = [(0, 0x3400), (0xA600, 0xAC20), (0xF900, 0x12000), (0x13400, 0x13460), (0x16100, 0x17000)]
    blocks += [(0x1CC00, 0x1D200), (0x1E000, 0x1F300), (0x1FBF0, 0x1FC00), (0x2B810, 0x2B930)]
    characters = [chr(code) for start, stop in blocks for code in range(start, stop)]
    normalizer, splitter, form = {
        "bert": (norm.BertNormalizer(), [pre.BertPreTokenizer()], "a{}"),
        "marks": (norm.StripAccents(), [pre.Digits(True)], "a{}"),
        "composition": (norm.NFKC(), [], "{}\u0323"),
    }[stages]
    texts = ["".join(map(form.format, characters[i : i + 32])) for i in range(0, len(characters), 32)]
    compare(spelling_bytes(normalizer, splitter), texts)


@pytest.mark.parametrize("family", ["llama 2", "llama 3 and qwen", "bert", "t5"])
def test_long_words_take_no_quadratic_time(binary, tmp_path, family):
    description = FAMILIES[family]()
    description["model"]["max_input_chars_per_word"] = 10**6
    (tmp_path / "tokenizer.json").write_text(json.dumps(description))
    lines = [unit * (400_000 // len(unit)) for unit in ("a", " ", "a,", "\u0301\u0323")]
    command = [binary, "tokenize", "--tokenizer", tmp_path / "tokenizer.json"]
    done = subprocess.run(
        command, input="\n".join(lines), capture_output=True, text=True, check=True, timeout=60
    )
    assert len(done.stdout.splitlines()[0].split()) > 10_000


def test_plain_lines(ortrain, tmp_path):
    reference = Tokenizer.from_str(json.dumps(old_gpt2()))
    reference.save(str(tmp_path / "tokenizer.json"))
    lines = [SENTENCES[0], "", SENTENCES[3]]
    (tmp_path / "lines.txt").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    done = ortrain("tokenize", "lines.txt", "--tokenizer", "tokenizer.json")
    assert done.stdout.splitlines() == [" ".join(map(str, reference.encode(line).ids)) for line in lines]

    (tmp_path / "latin.txt").write_bytes("tea\ncafé\n".encode("latin-1"))
    for words, message in [
        (["latin.txt", "--tokenizer", "tokenizer.json"], "latin.txt: line 2: the text is not UTF-8"),
        (
            ["lines.txt", "--tokenizer", "tokenizer.json", "--json-input"],
            "line 1: it is neither a JSON string",
        ),
        (["absent.txt", "--tokenizer", "tokenizer.json"], "cannot read absent.txt"),
        ([".", "--tokenizer", "tokenizer.json"], "cannot read ."),
        (["lines.txt", "--tokenizer", "latin.txt"], "latin.txt: it is not JSON"),
        (["lines.txt"], "--tokenizer"),
    ]:
        assert message in ortrain("tokenize", *words, status=2).stderr


@pytest.mark.parametrize(
    ("text", "lines"),
    [("tea\r\rrye\r", ["tea", "", "rye"]), ("\ufefftea\rrye", ["tea", "rye"]), ("tea\rrye\n", ["tea\rrye"])],
)
def test_a_carriage_return_ends_lines_where_no_line_feed_does(ortrain, tmp_path, text, lines):
    reference = Tokenizer.from_str(json.dumps(old_gpt2()))
    reference.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "lines.txt").write_bytes(text.encode())
    done = ortrain("tokenize", "lines.txt", "--tokenizer", "tokenizer.json")
    assert done.stdout.splitlines() == [" ".join(map(str, reference.encode(line).ids)) for line in lines]


@pytest.fixture
def decode(ortrain, tmp_path):
    def run(description, rows, status=0):
        (tmp_path / "tokenizer.json").write_text(json.dumps(description))
        (tmp_path / "ids").write_text("".join(" ".join(map(str, ids)) + "\n" for ids in rows))
        done = ortrain("tokenize", "ids", "--tokenizer", ".", "--decode", "--json", status=status)
        return done.stderr if status else json.loads(done.stdout)["texts"]

    return run


DECODERS = [
    ("bert", None),
    ("bert", dec.WordPiece()),
    ("bert", dec.WordPiece(cleanup=False)),
    ("bert", dec.CTC("e", "a")),
    ("roberta", dec.ByteLevel()),
    ("t5", dec.Metaspace()),
    ("mistral", dec.Metaspace(prepend_scheme="never")),
    ("llama 2", dec.Sequence([dec.Replace("▁", " "), dec.ByteFallback(), dec.Fuse(), dec.Strip(" ", 1)])),
    ("affixes", dec.BPEDecoder()),
]


@pytest.mark.parametrize(("family", "decoder"), DECODERS)
def test_decoding(decode, family, decoder):
    reference = Tokenizer.from_str(json.dumps(FAMILIES[family]()))
    reference.decoder = decoder
    reference.add_tokens([AddedToken(token, normalized=False) for token in ("<end>", "do not", "面 包")])
    rng = random.Random(0)
    rows = [encoding.ids for encoding in reference.encode_batch([*TEXTS, "I do not 面 包"])]
    rows += [[each for each in ids if rng.random() < 0.7] for ids in rows]  # which breaks characters
    rows += [rng.choices(range(reference.get_vocab_size()), k=9) for _ in range(300)]
    assert decode(json.loads(reference.to_str()), rows) == reference.decode_batch(rows)


def test_a_lacking_decoder_fails_only_to_decode(tokenize, decode):
    description = bert()
    for decoder, status, reason in [({"type": "Novel"}, 3, "'Novel'"), ({"type": "Strip"}, 2, "decoder")]:
        assert tokenize(description | {"decoder": decoder}, SENTENCES) == tokenize(description, SENTENCES)
        assert reason in decode(description | {"decoder": decoder}, [[7]], status)
    for wrong in ("x", -1, 10**6):
        assert f'line 2: "{wrong}" is no id' in decode(description, [[7], [wrong]], 2)


@pytest.mark.parametrize("family", ["bert", "roberta", "llama 2", "t5"])
def test_literal_text_has_no_special_tokens(tokenize, family):
    reference = Tokenizer.from_str(json.dumps(FAMILIES[family]()))
    reference.post_processor = None
    reference.add_special_tokens([AddedToken("<mask>", normalized=True)])
    reference.add_tokens(["<end>"])
    reference.encode_special_tokens = True
    ours = tokenize(json.loads(reference.to_str()), TEXTS, "--literal")
    special = {reference.token_to_id(token) for token in [*SPECIAL[1:], "<mask>"]}
    for text, own, theirs in zip(TEXTS, ours, reference.encode_batch(TEXTS), strict=True):
        assert not special & set(own["ids"]), ascii(text)
        if not special & set(theirs.ids):  # as the package's models may still give
            assert own["ids"] == theirs.ids, ascii(text)


def test_a_damaged_charsmap_is_refused(tokenize):
    description, whole = t5(), charsmap({"a": "é"})

    def with_unit(at, bits):
        return whole[: 4 + 4 * at] + struct.pack("<I", bits) + whole[8 + 4 * at :]

    for blob, reason in [
        (b"", "is cut short"),
        (whole[:1000], "is cut short"),
        (whole[:-2], "has text that is not UTF-8"),
        (with_unit(0, 1 << 30), "has a branch that leads outside it"),
        (with_unit(512, 1 << 31 | 99), "has a rule without a replacement"),
        (with_unit(512, 1 << 31 | 1), "has a rule without a replacement"),
        (None, "is not base64"),
    ]:
        description["normalizer"]["precompiled_charsmap"] = (
            "?" if blob is None else base64.b64encode(blob).decode()
        )
        assert f"precompiled_charsmap {reason}" in tokenize(description, ["a"], status=2)


@pytest.fixture
def vocabulary(tmp_path):
    ids = with_tokens(bert(lowercase=False), ["[MASK]", "A"])["model"]["vocab"]
    (tmp_path / "bert").mkdir()
    (tmp_path / "bert/vocab.txt").write_text("".join(token + "\n" for token in sorted(ids, key=ids.get)))
    return tmp_path / "bert/vocab.txt"


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ({"do_lower_case": True}, {}),
        ({"do_lower_case": False, "tokenizer_class": "DistilBertTokenizerFast"}, {"lowercase": False}),
        (
            {
                "do_lower_case": True,
                "strip_accents": False,
                "tokenize_chinese_chars": False,
                "cls_token": "<s>",
            },
            {"strip_accents": False, "handle_chinese_chars": False, "cls_token": "<s>"},
        ),
    ],
)
def test_a_folder_with_only_a_vocabulary(ortrain, tmp_path, vocabulary, config, options):
    reference = BertWordPieceTokenizer(str(vocabulary), **options)
    reference.add_tokens(["rye", "<end>"])
    added = {token: reference.token_to_id(token) for token in ("<end>", "rye")}
    (tmp_path / "bert/added_tokens.json").write_text(json.dumps(added))
    (tmp_path / "bert/tokenizer_config.json").write_text(json.dumps(config))
    vocabulary.write_bytes(vocabulary.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    texts = [*TEXTS, SENTENCES[:2]]
    (tmp_path / "texts").write_text("".join(json.dumps(text) + "\n" for text in texts))
    done = ortrain("tokenize", "texts", "--tokenizer", "bert", "--json-input", "--json")
    theirs = [{"ids": each.ids, "type_ids": each.type_ids} for each in reference.encode_batch(texts)]
    assert json.loads(done.stdout)["encodings"] == theirs


def test_a_vocabulary_that_leaves_doubt_is_refused(ortrain, tmp_path, vocabulary):
    for config, status, reason in [
        ({}, 2, '{"do_lower_case": false}'),
        ({"tokenizer_class": "BertJapaneseTokenizer"}, 3, "'BertJapaneseTokenizer'"),
        ({"do_lower_case": True, "sep_token": "<sep>"}, 2, "it lacks <sep>"),
        ({"do_lower_case": "yes"}, 2, "settings beside it are damaged"),
    ]:
        (tmp_path / "bert/tokenizer_config.json").write_text(json.dumps(config))
        assert reason in ortrain("tokenize", vocabulary, "--tokenizer", vocabulary, status=status).stderr


def splitting_at(expression):
    return {"type": "Split", "pattern": {"Regex": expression}, "behavior": "Isolated", "invert": False}


def test_what_is_lacking_is_refused_by_name(tokenize):
    description = bert()
    for stage, value, name in [
        ("model", {"type": "Novel"}, "Novel"),
        ("model", {"type": "BPE", "vocab": {}, "merges": [], "dropout": 0.1}, "dropout"),
        ("normalizer", {"type": "Sequence", "normalizers": [{"type": "ByteLevel"}]}, "ByteLevel"),
        ("pre_tokenizer", {"type": "UnicodeScripts"}, "UnicodeScripts"),
        ("pre_tokenizer", {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "last"}, "last"),
        ("pre_tokenizer", splitting_at(r"\h+"), r"\h"),
        ("pre_tokenizer", splitting_at("[a-z&&[^b]]"), "&&"),
        ("pre_tokenizer", splitting_at(r"\d{1,3}+"), "}+"),
        ("post_processor", {"type": "Novel"}, "Novel"),
        ("version", "2.0", "2.0"),
    ]:
        assert f"'{name}'" in tokenize(description | {stage: value}, [], status=3)


def test_a_broken_file_is_bad_input(tokenize):
    description = bert()
    pairs = {"type": "BPE", "vocab": {"a": 0, "b": 1}}
    for stage, value, reason in [
        ("model", None, 'no "model"'),
        ("model", pairs, "merges"),
        ("model", pairs | {"merges": ["a b"]}, '"ab"'),
        ("model", pairs | {"merges": ["ab"]}, "not two tokens"),
        ("model", pairs | {"vocab": {"a": -1}}, "an id"),
        ("model", {"vocab": [["a", 0.0]], "unk_id": 1}, "unk_id"),
        ("normalizer", {"type": "Prepend"}, "prepend"),
        ("added_tokens", [7], "not a whole tokenizer.json"),
    ]:
        message = tokenize(description | {stage: value}, [], status=2)
        assert "tokenizer.json: " in message
        assert reason in message
    assert "2 special tokens" in tokenize(description, ["a"], "--max-length", 1, status=2)
