"""Compares requests and tools by meaning, with a sentence model. Optional: it needs the `search` extra."""

import logging
import os
import re
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

from trunkline.providers.search.keywords import Fields
from trunkline.providers.search.synonyms import kinds_of_values

log = logging.getLogger("trunkline")

# The model's time grows with a text's length, and a query runs on the event loop.
_TOKENS = 96
# The catalog is indexed again at each change, when nearly all of its texts are known. About 2 kB each.
_REMEMBERED_TEXTS = 30_000


def index_meanings(tools: Sequence[Fields], folder: str) -> Callable[[str], list[float]] | None:
    """Return a function that gives a request's likeness to each tool, or None if the model cannot load."""
    try:
        embed = _load(folder)
    # Neither library has an exception class that covers its failures.
    except Exception as error:
        log.warning(
            "searchModel: cannot load %s (%s), so search uses keywords only. Install Trunkline with its "
            "`search` extra, and put tokenizer.json and onnx/model_quantized.onnx in that folder.",
            folder,
            error,
        )
        return None
    numpy = import_module("numpy")
    # A short and a long view of each tool: the first is clearer, the second knows more.
    vectors = numpy.array([sum(map(embed, _views(tool))) / 2 for tool in tools])

    def likeness(query: str) -> list[float]:
        asked = embed(f"{query} {kinds_of_values(query)}")
        # `@` would wake a pool of threads, which costs more than the sum.
        found: list[float] = numpy.einsum("ij,j->i", vectors, asked).tolist()
        return found

    return likeness


def _views(tool: Fields) -> tuple[str, str]:
    name = " ".join(dict.fromkeys(re.findall(r"[^\W_]+", f"{tool.server} {tool.name}")))
    short = f"{name}: {tool.summary[:200]}"
    return short, f"{short} {tool.details[:250]} {tool.parameters[:200]}"


@cache
def _load(folder: str) -> Callable[[str], Any]:
    # The runtime would otherwise report its use to its maker.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # By name, so that type checks give the same result with and without the extra.
    numpy, onnxruntime, tokenizers = map(import_module, ("numpy", "onnxruntime", "tokenizers"))

    tokenizer = tokenizers.Tokenizer.from_file(str(Path(folder, "tokenizer.json"))).compile()
    truncation = tokenizers.Truncation(max_length=_TOKENS)
    options = onnxruntime.SessionOptions()
    # Indexing must leave the other cores to the calls.
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(Path(folder, "onnx", "model_quantized.onnx"), options)

    @lru_cache(maxsize=_REMEMBERED_TEXTS)
    def embed(text: str) -> Any:
        # JSON can carry half of a surrogate pair, which the tokenizer refuses.
        valid = text.encode(errors="ignore").decode()
        ids = numpy.array([tokenizer.encode(valid, padding=None, truncation=truncation).ids], numpy.int64)
        inputs = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": ids * 0}
        vector = session.run(None, inputs)[0][0].mean(axis=0)
        return vector / numpy.linalg.norm(vector)

    return embed
