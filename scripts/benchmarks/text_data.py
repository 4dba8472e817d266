"""The records of scripts/bench-texts, in a fixed random order, from corpora that NLTK distributes.

They are Reuters-21578 as David Lewis prepared it, the Dutch news of the CoNLL-2002 shared task, and Princeton
University's WordNet.
"""

import random
import re
from collections.abc import Iterator
from typing import Any

from nltk.corpus import conll2002, reuters, wordnet

Record = dict[str, Any]
TOPICS = ["acq", "corn", "crude", "earn", "grain", "interest", "money-fx", "ship", "trade", "wheat"]


def shuffled(records: list[Record]) -> list[Record]:
    return random.Random(0).sample(records, len(records))


def stories() -> list[Record]:
    """Each with its headline, its first sentence, and those of the ten commonest topics that it has."""
    found = {}
    for name in reuters.fileids():
        title, _, body = reuters.raw(name).replace("&lt;", "<").partition("\n")
        sentence = re.match(r"(.{60,260}?[a-z]{3}\.) [A-Z]", " ".join(body.split()))
        if sentence and title.isupper():
            topics = [topic for topic in reuters.categories(name) if topic in TOPICS]
            found[sentence[1]] = {"title": title.strip().capitalize(), "text": sentence[1], "labels": topics}
    return shuffled(list(found.values()))


def tagged_sentences() -> list[Record]:
    sentences = [each for each in conll2002.iob_sents("ned.train") if 4 <= len(each) <= 30]
    return shuffled([{"tokens": [w[0] for w in each], "tags": [w[2] for w in each]} for each in sentences])


def senses() -> Iterator[tuple[str, str, str]]:
    """A word, its definition, and a sentence that uses it."""
    for sense in sorted(wordnet.all_synsets(), key=lambda sense: sense.name()):
        word = sense.lemma_names()[0]
        uses = [each for each in sense.examples() if word in each.split() and len(each.split()) > 4]
        if uses and len(sense.definition()) < 90:
            yield word, sense.definition(), uses[0]


def glossary() -> list[Record]:
    return shuffled([{"word": word, "gloss": gloss, "use": use} for word, gloss, use in senses()])


def questions() -> list[Record]:
    """Which word of a few sentences has a given meaning."""
    entries, generator = glossary(), random.Random(0)
    records = []
    for entry in entries:
        others = [each["use"] for each in generator.sample(entries, 2)]
        place = generator.randrange(3)
        before, after = ("".join(f"{use}. " for use in part) for part in (others[:place], others[place:]))
        start = len(before) + f" {entry['use']} ".index(f" {entry['word']} ")
        records.append(
            {
                "question": f"Which word means {entry['gloss']}?",
                "context": f"{before}{entry['use']}. {after}".strip(),
                "answers": {"text": [entry["word"]], "answer_start": [start]},
            }
        )
    return records


def asking(entry: Record) -> list[Record]:
    return [{"role": "user", "content": f'What does "{entry["word"]}" mean in "{entry["use"]}"?'}]


def answering(entry: Record) -> list[Record]:
    return [{"role": "assistant", "content": entry["gloss"]}]


def chats() -> list[Record]:
    return [{"messages": asking(entry) + answering(entry)} for entry in glossary()]


def preferences() -> list[Record]:
    """A word's own definition is preferred to another's."""
    entries = glossary()
    return [
        {"prompt": asking(entry), "chosen": answering(entry), "rejected": answering(other)}
        for entry, other in zip(entries[1:], entries, strict=False)
    ]
