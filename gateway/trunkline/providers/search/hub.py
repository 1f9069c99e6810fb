"""Finds a sentence model's files: in a folder, or by its name on the Hugging Face hub."""

import os
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from trunkline.observe.log import logger

_TOKENIZER = "tokenizer.json"
# The quantized one is a quarter of the size, and twice as fast.
_NETWORKS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")


def model_files(model: str) -> tuple[Path, Path]:
    """Return the tokenizer's file and the network's. Blocks while it fetches those that are not here yet."""
    find = partial(_in_folder, model) if os.path.isabs(model) else partial(_in_cache, model)
    fetch = find if os.path.isabs(model) else partial(_from_hub, model)
    network = next(filter(None, map(find, _NETWORKS)), None) or next(
        filter(None, map(fetch, _NETWORKS)), None
    )
    if network is None or (tokenizer := find(_TOKENIZER) or fetch(_TOKENIZER)) is None:
        raise FileNotFoundError(f"it needs {_TOKENIZER} and one of {', '.join(_NETWORKS)}")
    return tokenizer, network


def _in_folder(folder: str, name: str) -> Path | None:
    return path if (path := Path(folder, name)).is_file() else None


def _hub() -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    return import_module("huggingface_hub")


def _in_cache(model: str, name: str) -> Path | None:
    found = _hub().try_to_load_from_cache(model, name)
    return Path(found) if isinstance(found, str) else None


def _from_hub(model: str, name: str) -> Path | None:
    hub = _hub()

    class LoggedProgress(import_module("tqdm").tqdm):  # type: ignore[misc]
        """A progress bar as lines of the log, since a gateway has no terminal."""

        def __init__(self, **options: Any) -> None:
            super().__init__(**options | {"disable": False, "mininterval": 2, "leave": False})

        def display(self, *_: object, **__: object) -> None:
            done, total = self.n / 1e6, (self.total or 0) / 1e6
            logger.info("searchModel: fetching %s of %s: %.1f of %.1f MB", name, model, done, total)

    with suppress(import_module("huggingface_hub.errors").RemoteEntryNotFoundError):
        return Path(hub.hf_hub_download(model, name, tqdm_class=LoggedProgress))
    return None
