"""The keywords of each call, for type checkers. python/write_keywords.py writes this file."""

import os
from collections.abc import Mapping, Sequence
from typing import TypedDict

Path = str | os.PathLike[str]
Parts = Sequence[str | float]


class Generate(TypedDict, total=False):
    prompt: str | None
    system: str | None
    raw: bool | None
    tokenizer: Path | None
    max_new_tokens: int | str | None
    temperature: float | str | None
    top_p: float | str | None
    seed: int | str | None
    provider: str | None
    threads: int | str | None
    tf32: bool | None


class Inspect(TypedDict, total=False):
    task: str | None
    loss: str | Sequence[str] | None
    target: str | Sequence[str] | None
    loss_weight: float | str | Sequence[float | str] | None
    loss_output: str | None
    class_axis: int | str | None
    class_weights: Parts | None
    label_smoothing: float | str | None
    ignore_index: int | str | None
    teacher: Path | None
    temperature: float | str | None
    teacher_weight: float | str | None
    loss_graph: Path | None
    alphabet: Path | None
    date_column: str | None
    series_column: str | None
    window: int | str | None
    window_overlap: int | str | None
    max_answer_length: int | str | None
    allow_no_answer: bool | None
    decoder_start: int | str | None
    language: str | None
    mask_share: float | str | None
    mask_token: str | None
    pooling: str | None
    max_score: float | str | None
    beta: float | str | None
    reference: Path | None
    mask_values: Parts | None
    dice_weight: float | str | None
    stretch: bool | None
    min_probability: float | str | None
    train: str | Sequence[str] | None
    freeze: str | Sequence[str] | None
    tie: Parts | Sequence[Parts] | None
    untie: str | Sequence[str] | None
    wrt: str | Sequence[str] | None
    batch_norm: str | None
    precision: str | None
    set: Mapping[str, float] | Sequence[str] | None
    new_head: int | str | None
    pool: str | None
    lora: str | Sequence[str] | None
    lora_rank: int | str | None
    lora_alpha: float | str | None
    batch_size: int | str | None
    dim: Mapping[str, float] | Sequence[str] | None
    shape: Mapping[str, Sequence[int]] | Sequence[str] | None


class BuildGrad(Inspect, total=False):
    format: str | None
    output_targets: bool | None
    optimizer: str | None
    weight_decay: float | str | None
    momentum: float | str | None
    betas: Parts | None
    eps: float | str | None


class Evaluate(TypedDict, total=False):
    data: Path | None
    classes: Parts | None
    label_column: str | Sequence[str] | None
    feature_column: str | Sequence[str] | None
    ignore_column: str | Sequence[str] | None
    category_column: str | Sequence[str] | None
    date_order: str | None
    no_standardize: bool | None
    encoding: str | None
    decimal: str | None
    tokenizer: Path | None
    end_token: str | None
    text_column: str | Sequence[str] | None
    prompt_column: str | None
    response_column: str | None
    max_length: int | str | None
    normalize: str | None
    image_size: Parts | None
    skip_bad_images: bool | None
    sample_rate: int | str | None
    max_seconds: float | str | None
    task: str | None
    loss: str | Sequence[str] | None
    target: str | Sequence[str] | None
    loss_weight: float | str | Sequence[float | str] | None
    loss_output: str | None
    class_axis: int | str | None
    class_weights: Parts | None
    label_smoothing: float | str | None
    ignore_index: int | str | None
    teacher: Path | None
    temperature: float | str | None
    teacher_weight: float | str | None
    loss_graph: Path | None
    alphabet: Path | None
    date_column: str | None
    series_column: str | None
    window: int | str | None
    window_overlap: int | str | None
    max_answer_length: int | str | None
    allow_no_answer: bool | None
    decoder_start: int | str | None
    language: str | None
    mask_share: float | str | None
    mask_token: str | None
    pooling: str | None
    max_score: float | str | None
    beta: float | str | None
    reference: Path | None
    mask_values: Parts | None
    dice_weight: float | str | None
    stretch: bool | None
    min_probability: float | str | None
    batch_size: int | str | None
    dim: Mapping[str, float] | Sequence[str] | None
    shape: Mapping[str, Sequence[int]] | Sequence[str] | None
    provider: str | None
    threads: int | str | None
    tf32: bool | None


class Predict(Evaluate, total=False):
    output: Path | None


class Trainer(Inspect, total=False):
    seed: int | str | None
    init_from: Path | None
    optimizer: str | None
    lr: float | str | None
    weight_decay: float | str | None
    no_decay: str | Sequence[str] | None
    no_decay_1d: bool | None
    clip_norm: float | str | None
    momentum: float | str | None
    nesterov: bool | None
    betas: Parts | None
    eps: float | str | None
    optimizer_bits: int | str | None
    provider: str | None
    threads: int | str | None
    tf32: bool | None
    align: int | str | None
    max_memory: int | str | None


class Run(Trainer, total=False):
    output: Path | None
    metrics: Path | None
    tensorboard: Path | None
    data: Path | None
    val_data: Path | None
    val_split: float | str | None
    eval_every: int | str | None
    epochs: int | str | None
    steps: int | str | None
    classes: Parts | None
    label_column: str | Sequence[str] | None
    feature_column: str | Sequence[str] | None
    ignore_column: str | Sequence[str] | None
    category_column: str | Sequence[str] | None
    date_order: str | None
    no_standardize: bool | None
    encoding: str | None
    decimal: str | None
    tokenizer: Path | None
    end_token: str | None
    text_column: str | Sequence[str] | None
    prompt_column: str | None
    response_column: str | None
    max_length: int | str | None
    normalize: str | None
    image_size: Parts | None
    skip_bad_images: bool | None
    sample_rate: int | str | None
    max_seconds: float | str | None
    augment: Parts | Sequence[Parts] | None
    head_lr: float | str | None
    warmup: int | str | None
    schedule: str | None
    accumulate: int | str | None
    keep_best: str | None
    early_stop: int | str | None
    checkpoint: Path | None
    save_every: int | str | None
    resume: bool | None
    save_adapter: Path | None
    shard_optimizer: bool | None
    bucket_size: int | str | None
    reduce_dtype: str | None
    report: Path | None
    trace: Path | None
