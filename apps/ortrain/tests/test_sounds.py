"""Sounds, and the tables that list sounds or images, against NumPy."""

import struct
import subprocess

import numpy as np
import pytest
from data_checks import assert_reads_as, preprocessing_of, refusal, save_probe, scores
from PIL import Image
from small_models import integers, normal, save_model
from sound_checks import log_mel, noise, padded, save_sound
from task_checks import assert_near, assert_says, save_files, save_table

RATE = ["--sample-rate", 16000]
SOUNDS = ["--data", "data", *RATE]
LABELS = np.array([0, 0, 1])


def save_classes(folder, lengths, channels=1):
    names = ["no/0.wav", "no/deep/1.WAV", "yes/2.wav"]
    return [
        save_sound(folder / "data" / name, noise(length, seed, channels))
        for seed, (name, length) in enumerate(zip(names, lengths, strict=True))
    ]


def seen_by_model(ortrain, folder, shape, *flags):
    """The input itself, through a model that adds nothing to it."""
    signature = f"(float[n, {shape}] x) => (float[n, {shape}] y)"
    save_model(folder / "model.onnx", signature, "y = Add(x, b)", b=np.zeros(1, "f4"))
    ortrain("predict", "model.onnx", "--loss", "mse", *flags, "-o", "seen.npz")
    return np.load(folder / "seen.npz")["y"]


@pytest.mark.parametrize("shape", [(40,), (1, 40), (40, 1)])
def test_sounds_are_averaged_and_fitted_to_a_fixed_length(ortrain, tmp_path, shape):
    save_probe(tmp_path, shape, 2)
    x = padded(save_classes(tmp_path, [40, 25, 70], channels=2), 40).reshape(3, *shape)
    (tmp_path / "data/yes/notes.txt").write_text("no sound")
    assert "1 of 3 sounds are cut" in assert_reads_as(ortrain, tmp_path, SOUNDS, x=x, labels=LABELS)
    record = preprocessing_of(tmp_path / "out.onnx")
    assert (record["sound"], record["classes"]) == ({"sample_rate": 16000, "length": 40}, ["no", "yes"])
    assert scores(ortrain, "data")["examples"] == 3
    assert ortrain("predict", "out.onnx", "--data", "data/yes/2.wav").stdout.split()[1].startswith("2.wav,")


@pytest.mark.parametrize("rate", [8000, 44100])
@pytest.mark.parametrize("binding", ["false", "true"])
def test_a_tone_keeps_its_pitch_at_any_rate(ortrain, tmp_path, monkeypatch, rate, binding):
    def tone(rate, count):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(count) / rate)

    monkeypatch.setenv("OMP_PROC_BIND", binding)
    save_sound(tmp_path / "tone.wav", np.round(32768 * tone(rate, rate)[:, None]), rate)
    seen = seen_by_model(ortrain, tmp_path, 2000, "--data", "tone.wav", *RATE)[0]
    np.testing.assert_allclose(seen[400:], tone(16000, 2000)[400:], atol=1e-4)


@pytest.mark.parametrize(
    ("encoder", "name", "delay", "error"),
    [
        ("flac -s tone.wav -o", "tone.flac", 0, 0),
        ("lame --quiet -b 64 tone.wav", "tone.mp3", 0, 0.05),
        ("lame --quiet -t -V 2 tone.wav", "untagged.mp3", 1105, 0.05),
        ("lame --quiet -t -V 2 --id3v2-only --tt Information tone.wav", "titled.mp3", 1105, 0.05),
    ],
)
def test_compressed_sounds_have_their_own_length(ortrain, tmp_path, encoder, name, delay, error):
    samples = 10000 * np.sin(np.arange(16000) / 9) + noise(16000)[:, 0] / 100
    tone = save_sound(tmp_path / "tone.wav", np.round(np.r_[np.zeros(4000), samples])[:, None])
    subprocess.run([*encoder.split(), name], cwd=tmp_path, check=True)
    seen = seen_by_model(ortrain, tmp_path, "t", "--data", name, *RATE)[0][delay:]
    assert len(tone) <= len(seen) <= len(tone) + 2 * delay
    np.testing.assert_allclose(seen[5000:19000], tone[5000:19000], rtol=0, atol=error)


def test_a_flac_from_a_pipe_is_counted(ortrain, tmp_path):
    samples = noise(9000)
    raw = "--force-raw-format --endian=little --sign=signed --channels=1 --bps=16 --sample-rate=16000"
    piped = subprocess.check_output(["flac", "-s", "-c", *raw.split(), "-"], input=samples.tobytes())
    (tmp_path / "piped.flac").write_bytes(piped)
    seen = seen_by_model(ortrain, tmp_path, "t", "--data", "piped.flac", *RATE)
    np.testing.assert_array_equal(seen, samples.T / 32768)


def test_whispers_features_follow_the_models_files(ortrain, tmp_path):
    config = {"feature_extractor_type": "WhisperFeatureExtractor", "sampling_rate": 16000, "chunk_length": 1}
    save_files(tmp_path, {"preprocessor_config.json": config})
    rows = [save_sound(tmp_path / f"data/{i}.wav", noise(n, i) // 8**i) for i, n in enumerate([16000, 3001])]
    wanted = [log_mel(row, 80, 400, 160) for row in padded(rows)]
    np.testing.assert_allclose(seen_by_model(ortrain, tmp_path, "b, t", "--data", "data"), wanted, atol=1e-5)


def save_pooler(folder, has_mask):
    mask = "real = Cast<to = 1>(attention_mask)" if has_mask else "real = Cos(x)"
    nodes = f"""{mask}  h = Sin(x)  square = Mul(x, x)  sum = Add(h, square)  kept = Add(sum, real)
        one = Constant<value_ints = [1]>()  pooled = ReduceMean(kept, one)  y = Gemm(pooled, w, b)"""
    inputs = "float[n, t] x" + ", int64[n, t] attention_mask" * has_mask
    save_model(folder / "model.onnx", f"({inputs}) => (float[n, 2] y)", nodes, w=normal(1, 2), b=normal(2))


def test_wav2vec2s_normalisation_leaves_out_the_padding(ortrain, tmp_path):
    save_pooler(tmp_path, has_mask=True)
    save_files(tmp_path, {"preprocessor_config.json": {"sampling_rate": 16000, "do_normalize": True}})
    rows = [(row - row.mean()) / np.sqrt(row.var() + 1e-7) for row in save_classes(tmp_path, [40, 25, 70])]
    mask = padded([np.ones_like(row) for row in rows]).astype("i8")
    assert_reads_as(ortrain, tmp_path, ["--data", "data"], x=padded(rows), attention_mask=mask, labels=LABELS)
    assert_says(refusal(ortrain, "--data", "data", "--sample-rate", 8000), "takes 16000 Hz")


def test_with_no_mask_the_answers_do_not_depend_on_the_batch(ortrain, tmp_path):
    save_pooler(tmp_path, has_mask=False)
    rows = save_classes(tmp_path, [40, 25, 72])
    assert_says(ortrain("eval", "model.onnx", *SOUNDS, status=2).stderr, "no mask", "--max-seconds")
    assert_reads_as(ortrain, tmp_path, [*SOUNDS, "--max-seconds", 0.002], x=padded(rows, 32), labels=LABELS)
    assert_reads_as(ortrain, tmp_path, SOUNDS, x=padded(rows), labels=LABELS)
    (tmp_path / "data/yes/2.wav").unlink()
    assert_near(scores(ortrain, "data", "--batch-size", 1)["loss"], scores(ortrain, "data")["loss"])


def test_what_is_no_usable_sound_is_named(ortrain, tmp_path):
    save_probe(tmp_path, (40,), 2)
    save_classes(tmp_path, [40, 40, 40])
    assert "--sample-rate HZ" in refusal(ortrain, "--data", "data")
    assert "have no labels" in refusal(ortrain, "--data", "data/yes", *RATE)
    (tmp_path / "data/yes/3.webm").write_bytes(b"\x1a\x45\xdf\xa3" + bytes(99))
    assert_says(refusal(ortrain, *SOUNDS), "yes/3.webm", "save it as WAV")
    (tmp_path / "data/yes/3.webm").unlink()
    bad = tmp_path / "data/yes/2.wav"

    def header(samples, kind=1, size=2, rate=16000):
        form = struct.pack("<IHHIIHH", 16, kind, 1, rate, rate * size, size, 8 * size)
        sizes = [struct.pack("<I", samples * size + more) for more in (36, 0)]
        return b"RIFF" + sizes[0] + b"WAVEfmt " + form + b"data" + sizes[1]

    faults = {
        b"RIFF and more": "no sound that ortrain can read",
        header(0): "no samples",
        header(1, 3, 4) + struct.pack("<f", np.nan): "NaN",
        header(500_000, rate=50) + bytes(1_000_000): "at 16000 Hz it has over 134,217,728 samples",
    }
    for contents, message in faults.items():
        bad.write_bytes(contents)
        assert_says(refusal(ortrain, *SOUNDS), "yes/2.wav", message)
    with bad.open("wb") as file:
        file.write(header(2**27 + 1, size=1))
        file.truncate(2**27 + 100)
    assert_says(refusal(ortrain, *SOUNDS), "yes/2.wav", "over 134,217,728 samples")


@pytest.mark.parametrize(
    "table", ["data/metadata.csv", "data/metadata.jsonl", "data/metadata.parquet", "data/train/metadata.csv"]
)
def test_a_table_lists_sounds_with_their_classes(ortrain, tmp_path, table):
    save_probe(tmp_path, (40,), 2)
    folder = (tmp_path / table).parent
    rows = [
        save_sound(folder / f"clips/{name}.wav", noise(40, i)) for i, name in enumerate([0, 1, "e\u0301", 3])
    ]
    names = ["clips/\u00e9.wav", "clips\\0.wav", "clips/1.wav"]
    save_table(tmp_path / table, speaker=[7, 8, 9], file_name=names, label=["no", "no", "yes"])
    for data in ("data", table):
        assert_reads_as(ortrain, tmp_path, ["--data", data, *RATE], x=padded(rows)[[2, 0, 1]], labels=LABELS)
    (folder / "clips/1.wav").unlink()
    assert_says(refusal(ortrain, *SOUNDS), "metadata.", "line ", "no file 'clips/1.wav'")


def test_a_table_lists_images_with_their_numbers(ortrain, tmp_path):
    save_probe(tmp_path, (3, 2, 2), 1)
    pixels, ages = integers(256, 3, 2, 2, 3).astype("u1"), np.float32([[0.5], [2], [-1]])
    (tmp_path / "data").mkdir()
    for i, image in enumerate(pixels):
        Image.fromarray(image).save(tmp_path / f"data/{i}.png")
    save_table(tmp_path / "data/metadata.csv", file_name=["0.png", "1.png", "2.png"], age=ages[:, 0])
    assert_says(refusal(ortrain, "--data", "data"), "metadata.csv", "'age'", "--label-column")
    flags = ["--data", "data", "--label-column", "age", "--normalize", "none"]
    x = np.float32(pixels.transpose(0, 3, 1, 2) / 255)
    assert_reads_as(ortrain, tmp_path, flags, x=x, labels=ages)

    (tmp_path / "data/1.png").write_text("damaged")
    assert_says(refusal(ortrain, *flags), "line 3: 1.png", "--skip-bad-images")
    assert_reads_as(ortrain, tmp_path, [*flags, "--skip-bad-images"], x=x[::2], labels=ages[::2])
