"""Finds PyTorch's fastest settings for a job, measures it with them, and prints the result as JSON.

Usage: torch_side.py JOB AVAILABLE_BYTES, where JOB is the `Job` of workloads.ts, as JSON.
"""

import copy
import gc
import json
import sys
import time
from contextlib import redirect_stdout

import torch
import transformers
import trl
from torch_steps import FIRST_WORD, grpo_steps, sft_steps

STEPS = {"grpo": grpo_steps, "sft": sft_steps}
DTYPES = {"float32": torch.float32, "autocast": torch.float32, "bfloat16": torch.bfloat16}
PROBE_LAYERS = 2
PROBE_SEQUENCES = 16
# Without BF16 instructions, one BF16 step of the probe could take longer than the whole benchmark.
HOPELESS_SLOWDOWN = 4


def linear_seconds(config, dtype):
    """The best time of one linear layer, forward and backward."""
    layer = torch.nn.Linear(config.hidden_size, config.intermediate_size, bias=False, dtype=dtype)
    x = torch.randn(256, config.hidden_size, dtype=dtype, requires_grad=True)
    seconds = []
    while len(seconds) < 5 and sum(seconds[1:]) < 1:
        start = time.perf_counter()
        y = layer(x)
        y.backward(torch.ones_like(y))
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def micro_batches(config, sizes, sequences, available_bytes):
    """The sizes to try, largest first: those whose float32 activations take under half of the memory."""
    layer_floats = 12 * config.hidden_size + 4 * config.intermediate_size
    token_bytes = 4 * (config.num_hidden_layers * layer_floats + 3 * config.vocab_size)
    fitting = available_bytes / 2 / token_bytes / (sizes["promptTokens"] + sizes["newTokens"])
    return [size for size in (16, 8, 4, 2) if sequences % size == 0 and size <= fitting] + [1]


def choose_settings(job, tokenizer, available_bytes):
    """Times real steps on a model whose depth and vocabulary are cut in the same proportion."""
    config = transformers.AutoConfig.from_pretrained(job["modelFolder"])
    sizes = dict(job["sizes"])
    sizes["prompts"] = max(1, min(sizes["prompts"], PROBE_SEQUENCES // sizes["samples"]))
    warm_up = {**job["warmUp"], "prompts": sizes["prompts"]}
    batches = micro_batches(config, sizes, sizes["prompts"] * sizes["samples"], available_bytes)
    config.vocab_size = max(2 * FIRST_WORD, config.vocab_size * PROBE_LAYERS // config.num_hidden_layers)
    config.num_hidden_layers = PROBE_LAYERS
    wide, narrow = linear_seconds(config, torch.float32), linear_seconds(config, torch.bfloat16)
    probe = {"one linear layer, float32": wide, "one linear layer, bfloat16": narrow}
    hopeless = narrow > HOPELESS_SLOWDOWN * wide

    def seconds_with(precision, micro_batch):
        label = f"{precision}, micro-batch {micro_batch}"
        if label not in probe:
            # A Trainer turns `use_cache` off in its model's config, and the next model would inherit that.
            model = transformers.AutoModelForCausalLM.from_config(
                copy.deepcopy(config), dtype=DTYPES[precision], attn_implementation="sdpa"
            )
            settings = {"precision": precision, "microBatch": micro_batch}
            steps = [warm_up, sizes, sizes]
            probe[label] = min(STEPS[job["kind"]](model, tokenizer, steps, settings, job["optimizer"])[1:])
        return probe[label]

    precision = min(["float32"] if hopeless else DTYPES, key=lambda name: seconds_with(name, batches[0]))
    micro_batch = min(batches[:3], key=lambda size: seconds_with(precision, size))
    return {"precision": precision, "microBatch": micro_batch}, probe


def measure(job, available_bytes):
    torch.set_num_threads(job["threads"])
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(job["modelFolder"])
    settings, probe = choose_settings(job, tokenizer, available_bytes)
    gc.collect()
    print(f"  chose {settings}")
    model = transformers.AutoModelForCausalLM.from_pretrained(
        job["modelFolder"], dtype=DTYPES[settings["precision"]], attn_implementation="sdpa"
    )
    steps = [job["warmUp"]] + job["runs"] * [job["sizes"]]
    seconds = STEPS[job["kind"]](model, tokenizer, steps, settings, job["optimizer"])[1:]
    if torch.get_num_threads() != job["threads"]:
        raise RuntimeError(f"PyTorch ran on {torch.get_num_threads()} threads, not {job['threads']}.")
    libraries = [trl, transformers, torch] if job["kind"] == "grpo" else [transformers, torch]
    versions = {library.__name__: library.__version__ for library in libraries}
    fixed = {"attention": "sdpa", "optimizer": "fused AdamW"}
    return {"seconds": seconds, "settings": {**versions, **settings, **fixed}, "probe": probe}


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        result = measure(json.loads(sys.argv[1]), float(sys.argv[2]))
    print(json.dumps(result))
