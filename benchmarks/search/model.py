"""Fetches the sentence model for the benchmark and the tests: `python -m benchmarks.search.model`."""

from benchmarks.search.servers import TOOLS

MODEL = TOOLS / "search-model"


def download():
    from huggingface_hub import hf_hub_download

    for name in ("tokenizer.json", "onnx/model_quantized.onnx"):
        if not (MODEL / name).exists():
            hf_hub_download("Xenova/all-MiniLM-L6-v2", name, local_dir=MODEL)


if __name__ == "__main__":
    download()
