"""Our figures for a generation, over those of a plain loop around transformers' `generate`.

python -m benchmarks.beside_generate [--prompt-tokens N] [--new-tokens N] [--rounds N] [ID...]

Both run in eager on the same real weights, and take turns in one process, since two processes
differ by more than the 10% that is to be shown.
"""

import argparse
import time
from pathlib import Path
from statistics import median

import torch

from benchfleet.model_zoo import adapters
from benchfleet.scheduler.child.devices import open_device
from benchfleet.scheduler.child.model.model_code import ModelCode
from benchfleet.scheduler.child.protocol import Code, Spec
from benchfleet.scheduler.child.workloads import programs, workload_for


def measure(name: str, prompt_tokens: int, new_tokens: int, rounds: int) -> None:
    lengths = {"prompt_tokens": prompt_tokens, "new_tokens": new_tokens}
    spec = Spec(backend="eager", params={"name": name}, pretrained=True, **lengths)
    code = ModelCode(Code(str(Path(adapters.__file__).parent), "from_transformers.py"))
    loaded = programs.build(code, spec)
    workload, (prompt,) = workload_for(loaded), loaded.args

    def ours() -> tuple[float, float]:
        block = workload.time("eager", 1, open_device("cpu"))
        return block.first_token_ms[0], block.samples_ms[0]

    def generate_ms(tokens: int, cache: str) -> float:
        started = time.perf_counter()
        loaded.module.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            min_new_tokens=tokens,
            max_new_tokens=tokens,
            do_sample=False,
            use_cache=True,
            cache_implementation=cache,
        )
        return (time.perf_counter() - started) * 1000

    for cache in ("static", "dynamic"):
        ratios = []
        for _ in range(rounds + 1):
            their_first, (first, whole) = generate_ms(1, cache), ours()
            their_whole = generate_ms(new_tokens, cache)
            later = (whole - first) / (their_whole - their_first)
            ratios.append((first / their_first, later, their_whole / whole))
        figures = map(median, zip(*ratios[1:], strict=True))
        line = "ttft_ms {:.3f}, tpot_ms {:.3f}, tokens_per_s {:.3f}".format(*figures)
        print(f"{name}, over generate with a {cache} cache: {line}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["distilbert/distilgpt2", "google-t5/t5-small"])
    parser.add_argument("--prompt-tokens", type=int, default=128)
    parser.add_argument("--new-tokens", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=9)
    given = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for one in given.names:
        measure(one, given.prompt_tokens, given.new_tokens, given.rounds)
