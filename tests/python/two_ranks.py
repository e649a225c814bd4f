"""Runs under torchrun, for test_distributed.py. Each rank leaves what it saw in a file."""

import json
import os
import time
from pathlib import Path
from unittest.mock import patch

import torch
from support import CPU, wait_until

import wattgate
import wattgate.trl
from training import tiny, trained, weights, with_noise_fixed_per_row

RANK = int(os.environ["RANK"])
STEPS = 20


def slowed(trainer):
    def dawdle(completions, **_):
        time.sleep(0.05 * RANK)
        return tiny.vowels(completions)

    trainer.reward_funcs[0] = dawdle
    return trainer


def paced():
    free, trainer = trained(max_steps=STEPS), tiny.trainer(max_steps=STEPS, logging_steps=STEPS)
    attachment = wattgate.trl.attach(slowed(trainer), budget="3.5W@4s", out="paced", **CPU)
    trainer.train()
    return {
        "is_identical": torch.equal(weights(trainer), free),
        "tokens": round(STEPS * 32 * trainer.state.log_history[0]["completions/mean_length"]),
        "summary": attachment.session.summary,
    }


def split():
    whole, _ = with_noise_fixed_per_row(max_steps=2)
    whole.train()
    trainer, sizes = with_noise_fixed_per_row(max_steps=2)
    wattgate.trl.attach(slowed(trainer), budget="900W", policy="static:10", **CPU)
    trainer.train()
    return {"is_identical": torch.equal(weights(trainer), weights(whole)), "sizes": sizes}


def knobs():
    """One group lies across the ranks, and rank 1 would choose otherwise than rank 0."""
    expected = trained(max_steps=2, num_generations=4, per_device_train_batch_size=2)
    trainer = tiny.trainer(max_steps=2, num_generations=8, per_device_train_batch_size=4)
    wish = wattgate.Knobs(group_size=2 if RANK else 4)
    with patch.object(wattgate.Session, "knobs", wish):
        wattgate.trl.attach(trainer, budget="900W", group_size=(2, 8), **CPU)
        trainer.train()
    return torch.equal(weights(trainer), expected)


def gpus():
    os.environ["CUDA_VISIBLE_DEVICES"] = "1,2" if RANK else "0,1"
    with wattgate.Session(sensor="nvml", out="gpus", distributed=True) as session:
        wait_until(lambda: session.power_w)
        power_w = session.power_w
        torch.distributed.barrier()
    return power_w


def refusal():
    try:
        wattgate.Session("many watts" if RANK else "5W", distributed=True, **CPU)
    except wattgate.Error as error:
        return str(error)


seen = {check.__name__: check() for check in (paced, split, knobs, gpus, refusal)}
Path(f"rank{RANK}.json").write_text(json.dumps(seen))
torch.distributed.destroy_process_group()
