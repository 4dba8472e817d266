"""A small language model with a chat tokenizer, and conversations for it."""

import re

from task_checks import save_files
from test_texts import examples_of, save_decoder
from tokenizers import Tokenizer

SPECIAL = ["<|im_start|>", "<|im_end|>", "<|user|>", "<|assistant|>", "<|end|>", "<s>", "<|call|>"]
EOS = "<|endoftext|>"

# It ends a turn with another token than a text, and joins a role into a special token.
PLAIN = (
    "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content | trim }}<|end|>\n{% endfor %}"
    "{{ '<|assistant|>' if add_generation_prompt else eos_token }}"
)


def save_chat_model(folder, template=PLAIN):
    save_decoder(folder, *SPECIAL)
    settings = {"bos_token": {"content": "<s>"}, "eos_token": EOS, "chat_template": template}
    config = {"architectures": ["TinyForCausalLM"]}
    save_files(folder, {"tokenizer_config.json": settings, "config.json": config})


def chat(*contents, **first):
    """The user and the assistant in turn, after any message such as system="..."."""
    turns = [*first.items(), *((["user", "assistant"][n % 2], text) for n, text in enumerate(contents))]
    return [{"role": role, "content": content} for role, content in turns]


def stretches_of(folder, marked):
    """Of a text in which what is scored stands between « and ». A token goes by where it ends."""
    parts = re.split("[«»]", marked)
    scored = [n % 2 == 1 for n, part in enumerate(parts) for _ in part]
    encoding = Tokenizer.from_file(str(folder / "tokenizer.json")).encode("".join(parts))
    return [
        ([token], scored[end - 1]) for token, (_, end) in zip(encoding.ids, encoding.offsets, strict=True)
    ]


def arrays_of(folder, *marked):
    return examples_of([stretches_of(folder, text) for text in marked])
