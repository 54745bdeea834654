"""Timed training steps in TRL and in transformers. Each function returns the seconds of each step."""

import random
import tempfile
import time

import torch
from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

# The ids before this are the end token and the bytes. Each id from here on is a word that encodes to itself.
FIRST_WORD = 257


def expect_count(what, found, expected):
    if found != expected:
        raise RuntimeError(f"Expected {expected} {what}, and got {found}.")


def random_prompts(sizes, vocabulary):
    def words(count):
        return [random.randrange(FIRST_WORD, vocabulary) for _ in range(count)]

    common = words(sizes["commonTokens"])
    return [common + words(sizes["promptTokens"] - len(common)) for _ in range(sizes["prompts"])]


class StepClock(TrainerCallback):
    """Times each step from before generation to after the optimizer, and checks its token count."""

    def __init__(self, trainer, steps):
        self.trainer = trainer
        self.steps = steps
        self.seconds = []

    def on_step_begin(self, args, state, control, **_):
        self.sizes = self.steps[state.global_step]
        self.trainer.generation_config.max_new_tokens = self.sizes["newTokens"]
        self.tokens_before = state.num_input_tokens_seen
        self.start = time.perf_counter()

    def on_step_end(self, args, state, control, **_):
        self.seconds.append(time.perf_counter() - self.start)
        sizes = self.sizes
        expected = sizes["prompts"] * sizes["samples"] * (sizes["promptTokens"] + sizes["newTokens"])
        expect_count("trained tokens", state.num_input_tokens_seen - self.tokens_before, expected)


def grpo_steps(model, tokenizer, steps, settings, optimizer):
    """`steps` has each step's sizes. They may differ only in their lengths."""
    if model.generation_config.use_cache is False:
        raise RuntimeError("TRL would generate without its KV cache.")
    samples = steps[0]["samples"]
    replies = steps[0]["prompts"] * samples
    prompts = [ids for sizes in steps for ids in random_prompts(sizes, model.config.vocab_size)]

    def reward(completion_ids, **_):
        expect_count("replies", len(completion_ids), replies)
        for ids in completion_ids:
            expect_count("tokens in a reply", len(ids), clock.sizes["newTokens"])
        return [float(index % samples) ** 2 for index in range(replies)]

    with tempfile.TemporaryDirectory() as output:
        config = GRPOConfig(
            output_dir=output,
            use_cpu=True,
            bf16=settings["precision"] == "autocast",
            gradient_checkpointing=False,
            beta=0.0,
            loss_type="grpo",
            num_generations=samples,
            per_device_train_batch_size=settings["microBatch"],
            gradient_accumulation_steps=replies // settings["microBatch"],
            max_completion_length=max(sizes["newTokens"] for sizes in steps),
            generation_kwargs={"suppress_tokens": [tokenizer.eos_token_id]},
            max_steps=len(steps),
            shuffle_dataset=False,
            optim="adamw_torch_fused",
            lr_scheduler_type="constant",
            learning_rate=optimizer["learningRate"],
            adam_beta1=optimizer["adamBeta1"],
            adam_beta2=optimizer["adamBeta2"],
            weight_decay=optimizer["weightDecay"],
            max_grad_norm=optimizer["gradClipNorm"],
            logging_strategy="no",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = GRPOTrainer(
            model=model,
            processing_class=tokenizer,
            reward_funcs=reward,
            args=config,
            train_dataset=Dataset.from_dict({"prompt": [tokenizer.decode(ids) for ids in prompts]}),
        )
        clock = StepClock(trainer, steps)
        trainer.add_callback(clock)
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    if model.is_gradient_checkpointing:
        raise RuntimeError("TRL turned gradient checkpointing on.")
    expect_count("steps", len(clock.seconds), len(steps))
    return clock.seconds


def sft_steps(model, tokenizer, steps, settings, optimizer):
    """A bare loop, which has none of a Trainer's overhead."""
    adamw = torch.optim.AdamW(
        model.parameters(),
        lr=optimizer["learningRate"],
        betas=(optimizer["adamBeta1"], optimizer["adamBeta2"]),
        weight_decay=optimizer["weightDecay"],
        fused=True,
    )
    model.train()
    seconds = []
    for sizes in steps:
        batch = torch.tensor(random_prompts(sizes, model.config.vocab_size))
        expect_count("trained tokens", batch.numel(), sizes["prompts"] * sizes["promptTokens"])
        start = time.perf_counter()
        for ids in batch.split(settings["microBatch"]):
            with torch.autocast("cpu", torch.bfloat16, enabled=settings["precision"] == "autocast"):
                loss = model(input_ids=ids, labels=ids, use_cache=False).loss
            (loss * len(ids) / len(batch)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), optimizer["gradClipNorm"], foreach=True)
        adamw.step()
        adamw.zero_grad()
        seconds.append(time.perf_counter() - start)
    return seconds
