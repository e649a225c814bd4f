"""A model and a task small enough for a CPU, so that the examples need no download."""

import os
import string
import tempfile
from typing import Any

# TRL would report each trainer to its makers. The setting is read when its libraries load.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import torch
from datasets import Dataset
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from trl import GRPOConfig, GRPOTrainer

VOCABULARY = ["<pad>", "<eos>", *string.ascii_lowercase, " "]
PROMPTS = ["the sky", "my dog runs", "two and two", "hi", "once upon a time", "why", "go on", "a b"]


def tokenizer() -> Any:
    letters = Tokenizer(models.WordLevel({word: n for n, word in enumerate(VOCABULARY)}, "<pad>"))
    letters.pre_tokenizer, letters.decoder = pre_tokenizers.Split("", "isolated"), decoders.Fuse()
    return PreTrainedTokenizerFast(tokenizer_object=letters, pad_token="<pad>", eos_token="<eos>")


def model(seed: int = 0, width: int = 64, layers: int = 2) -> Any:
    torch.manual_seed(seed)
    config = LlamaConfig(
        vocab_size=len(VOCABULARY),
        hidden_size=width,
        intermediate_size=2 * width,
        num_hidden_layers=layers,
        num_attention_heads=4,
        pad_token_id=0,
        bos_token_id=None,
        eos_token_id=1,
    )
    return LlamaForCausalLM(config)


def vowels(completions: list[str], **_: Any) -> list[float]:
    """The reward: the share of vowels among eight letters, or more."""
    return [sum(map(text.count, "aeiou")) / max(8, len(text)) for text in completions]


def trainer(policy: Any = None, words: Any = None, **settings: Any) -> Any:
    """An ordinary GRPOTrainer. `settings` go to its GRPOConfig."""
    usual: dict[str, Any] = {
        "output_dir": settings.get("output_dir") or tempfile.mkdtemp(),
        "use_cpu": True,
        "bf16": False,
        "gradient_checkpointing": False,
        "per_device_train_batch_size": 16,
        "num_generations": 4,
        "max_completion_length": 8,
        "learning_rate": 3e-3,
        "max_steps": 30,
        "save_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
    }
    config = GRPOConfig(**{**usual, **settings})
    prompts = Dataset.from_dict({"prompt": PROMPTS * 32})
    return GRPOTrainer(
        policy or model(config.seed),
        vowels,
        config,
        train_dataset=prompts,
        eval_dataset=prompts.select(range(2)),
        processing_class=words or tokenizer(),
    )
