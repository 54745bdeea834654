"""Trains TRL's GRPO on the sums task, and prints each step's mean reward and time as JSON.

Usage: trl_side.py JOB_FILE, which trl.ts writes.
"""

import json
import re
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import torch
import transformers
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer


def score(text, answer):
    """The twin of sums.ts."""
    if re.findall("[0-9]+", text)[-1:] != [str(answer)]:
        return 0.0
    return 1 - min(len(text.strip()), 50) / 100


class Recorder(transformers.TrainerCallback):
    def __init__(self):
        self.curve = {"rewards": [], "seconds": []}

    def reward(self, completions, answer, **_):
        scores = [score(reply[0]["content"], gold) for reply, gold in zip(completions, answer)]
        self.curve["rewards"].append(sum(scores) / len(scores))
        return scores

    def on_step_begin(self, args, state, control, **_):
        if state.global_step == 0:
            self.start = time.perf_counter()

    def on_step_end(self, args, state, control, **_):
        self.curve["seconds"].append(time.perf_counter() - self.start)


def train(job, output):
    flags = job["flags"]
    for episode in job["scored"]:
        if abs(score(episode["text"], episode["answer"]) - episode["reward"]) > 1e-9:
            raise RuntimeError(f"The two sides score this differently: {episode}")
    torch.set_num_threads(job["threads"])
    transformers.logging.set_verbosity_error()
    config = GRPOConfig(
        output_dir=output,
        seed=job["seed"],
        use_cpu=True,
        # As in Espalier: float32 master weights, and BF16 products where the CPU has them.
        bf16=not job["float32"] and torch.cpu._is_avx512_bf16_supported(),
        gradient_checkpointing=False,
        beta=0.0,
        loss_type="grpo",
        scale_rewards="group",
        temperature=1.0,
        top_p=1.0,
        top_k=0,
        num_generations=flags["n-samples"],
        per_device_train_batch_size=flags["batch-size"] * flags["n-samples"],
        max_completion_length=flags["max-new-tokens"],
        max_steps=flags["max-steps"],
        shuffle_dataset=False,
        optim="adamw_torch_fused",
        lr_scheduler_type=flags["lr-decay-style"],
        learning_rate=flags["lr"],
        adam_beta1=flags["adam-beta1"],
        adam_beta2=flags["adam-beta2"],
        weight_decay=flags["weight-decay"],
        max_grad_norm=flags["grad-clip-norm"],
        logging_strategy="no",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    rows = [{**row, "prompt": [{"role": "user", "content": row["prompt"]}]} for row in job["rows"]]
    recorder = Recorder()
    GRPOTrainer(
        model=transformers.AutoModelForCausalLM.from_pretrained(job["model"], dtype=torch.float32),
        processing_class=transformers.AutoTokenizer.from_pretrained(job["model"], padding_side="left"),
        reward_funcs=recorder.reward,
        args=config,
        train_dataset=Dataset.from_list(rows),
        callbacks=[recorder],
    ).train()
    if any(len(values) != flags["max-steps"] for values in recorder.curve.values()):
        raise RuntimeError("TRL did not score one batch in each step.")
    return recorder.curve


if __name__ == "__main__":
    with redirect_stdout(sys.stderr), tempfile.TemporaryDirectory() as output:
        curve = train(json.loads(Path(sys.argv[1]).read_text()), output)
    print(json.dumps(curve))
