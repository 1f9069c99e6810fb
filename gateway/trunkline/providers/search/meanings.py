"""Compares requests and tools by meaning, with a sentence model. It needs the `search` extra.

Everything here blocks, and is for worker threads. The libraries are imported by name, so that type checks
give the same result with and without the extra.
"""

import hashlib
import os
import re
import time
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from trunkline.providers.search.embedding_store import EmbeddingStore
from trunkline.providers.search.hub import model_files
from trunkline.providers.search.keywords import ToolText
from trunkline.providers.search.words import spaced

# The model's time grows with a text's length.
_TOKENS = 96
# The shares of a tool's vector: its whole definition, its description, and its name.
_VIEW_WEIGHTS = (0.4, 0.4, 0.2)
# A request for several things is unlike each of their tools, so its likest clause has a share.
_CLAUSE_WEIGHT, _MOST_CLAUSES = 0.4, 6
_CLAUSE_ENDS = re.compile(r"[.?!;:,]\s+|\s\+\s|\s(?:and|then)\s|\n")
# What the average likeness of a tool's server adds.
_SERVER_WEIGHT = 0.3
# A batch of tools ends after this time, so that shutdown and other catalogs get their turn.
_BATCH_SECONDS, _BATCH_TOOLS = 0.2, 500


class SentenceModel:
    """An ONNX model that turns a text into a vector of length one."""

    def __init__(self, model: str) -> None:
        # The runtime would otherwise report its use to its maker.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        self._numpy, onnxruntime, tokenizers = map(import_module, ("numpy", "onnxruntime", "tokenizers"))
        tokenizer, network = model_files(model)
        self._tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer)).compile()
        self._truncation = tokenizers.Truncation(max_length=_TOKENS)
        options = onnxruntime.SessionOptions()
        # Indexing must leave the other cores to the calls.
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(network, options)
        self._input_names = [each.name for each in self._session.get_inputs()]
        with network.open("rb") as file:
            self._fingerprint = hashlib.file_digest(file, "sha256").hexdigest()
        self._store = EmbeddingStore()
        # A model of another kind fails here, and not in a search.
        self._embed("test")

    def embed_batch(self, tools: Sequence[ToolText], start: int) -> list[bytes]:
        """Return the vectors of one or more tools from `start` on. Those of earlier runs are reused."""
        views = [_views(tool) for tool in tools[start : start + _BATCH_TOOLS]]
        keys = [hashlib.sha256(ascii((self._fingerprint, each)).encode()).digest() for each in views]
        kept, made, vectors = self._store.read(keys), {}, []
        end = time.monotonic() + _BATCH_SECONDS
        for key, texts in zip(keys, views, strict=True):
            if key not in kept:
                parts = (share * self._embed(text) for share, text in zip(_VIEW_WEIGHTS, texts, strict=True))
                kept[key] = made[key] = self._numpy.sum(list(parts), axis=0).astype("<f4").tobytes()
            vectors.append(kept[key])
            if made and time.monotonic() > end:
                break
        self._store.write(made)
        return vectors

    def matrix(self, tools: Sequence[ToolText], vectors: list[bytes]) -> Any:
        """Return a row for each tool, to which its server's average is added."""
        rows = self._numpy.frombuffer(b"".join(vectors), "<f4").reshape(len(vectors), -1).copy()
        servers: dict[str, list[int]] = {}
        for position, tool in enumerate(tools):
            servers.setdefault(tool.server, []).append(position)
        for positions in servers.values():
            rows[positions] += _SERVER_WEIGHT * rows[positions].mean(axis=0)
        return rows

    def likeness(self, matrix: Any, query: str) -> list[float]:
        """Return a request's likeness to each row of the matrix."""
        clauses = [each for each in _CLAUSE_ENDS.split(query) if len(each.split()) > 1][:_MOST_CLAUSES]
        texts = [query] if clauses == [query] else [query, *clauses]
        # `@` would wake a pool of threads, which costs more than the sums.
        whole, *parts = (self._numpy.einsum("ij,j->i", matrix, self._embed(text)) for text in texts)
        likest_part = self._numpy.max(parts or [whole], axis=0)
        return list(((1 - _CLAUSE_WEIGHT) * whole + _CLAUSE_WEIGHT * likest_part).tolist())

    def _embed(self, text: str) -> Any:
        numpy = self._numpy
        tokens = self._tokenizer.encode(text, padding=None, truncation=self._truncation)
        ids = numpy.array([tokens.ids], numpy.int64)
        inputs = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": ids * 0}
        vector = self._session.run(None, {name: inputs[name] for name in self._input_names})[0][0].mean(
            axis=0
        )
        return vector / numpy.linalg.norm(vector)


def _views(tool: ToolText) -> tuple[str, str, str]:
    name = " ".join(dict.fromkeys(spaced(f"{tool.server} {tool.name}")))
    whole = f"{name}: {tool.summary[:200]} {tool.details[:250]} {tool.parameters[:200]}"
    description = f"{tool.summary[:200]} {tool.details[:200]}"
    return whole, description if tool.summary else name, " ".join(spaced(tool.name))
