import copy
import json
import logging
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
import transformers
import trl
from support import CPU, assert_held, assert_paced, changes, rows, spin, tight

import wattgate
import wattgate.torch
import wattgate.transformers
import wattgate.trl
from pool_rig.etcd import Cluster
from training import tiny, trained, weights, with_noise_fixed_per_row

SLACK = {"budget": "900W", **CPU}


def choose(monkeypatch, knobs):
    """Puts `knobs()` in the controller's place."""
    monkeypatch.setattr(wattgate.Session, "knobs", property(lambda _: wattgate.Knobs(**knobs())))


def test_the_budget_holds_in_rollout_and_update_and_the_weights_are_bit_identical():
    settings = {"max_steps": 30, "logging_steps": 5, "gradient_checkpointing": True}
    free = trained(**settings)
    trainer = tiny.trainer(**settings)
    untrained = weights(trainer)
    wattgate.trl.attach(trainer, budget=tight(3), out="run", **CPU)
    trainer.train()
    assert torch.equal(weights(trainer), free) and not torch.equal(free, untrained)

    analysis = wattgate.analyze("run")
    assert_held(analysis)
    phases = {it["name"]: it for it in analysis["phases"]}
    for name in ("rollout", "update"):
        assert phases[name]["stretches"] == 30 and phases[name]["mean_w"] < 5
    logged = [row for row in trainer.state.log_history if "loss" in row]
    assert analysis["tokens"] == round(sum(5 * 16 * it["completions/mean_length"] for it in logged))
    assert logged[-1]["power/tokens"] == analysis["tokens"]
    assert logged[-1]["power/mean_w"] < 5 and logged[-1]["power/measured"] == 0


def test_a_pool_gives_the_budget(tmp_path):
    with Cluster(tmp_path, 1) as etcd:
        pool = f"{etcd.urls[0]}/rack"
        command = [sys.executable, "-m", "wattgate", "fleet", "set", pool, "--budget=2W@2s"]
        subprocess.run(command, check=True, timeout=120)
        trainer = tiny.trainer(max_steps=4)
        attachment = wattgate.trl.attach(trainer, fleet=pool, floor="1.8W", member="grpo", **CPU)
        trainer.train()
    status = attachment.session.status()
    assert status["fleet"]["name"] == "grpo" and 1.8 <= status["budgets"][0]["watts"] <= 2
    assert attachment.session.summary["paused_s"] > 0
    assert torch.equal(weights(trainer), trained(max_steps=4))


def test_splitting_leaves_the_weights_bit_identical_when_noise_is_fixed_per_row():
    whole, _ = with_noise_fixed_per_row(max_steps=3)
    whole.train()
    split, sizes = with_noise_fixed_per_row(max_steps=3)
    wattgate.trl.attach(split, policy="static:3", **SLACK)
    split.train()
    assert (max(sizes), sum(sizes)) == (3, 48)
    assert torch.equal(weights(split), weights(whole))


def test_moved_knobs_train_as_a_trainer_that_was_set_up_with_them(monkeypatch):
    tiny.model().save_pretrained("model")
    same = {"policy": "model", "max_steps": 4, "beta": 0.1, "steps_per_generation": 2}
    expected = trained(
        num_generations=2, per_device_train_batch_size=4, temperature=0.6, top_k=5, **same
    )
    trainer = tiny.trainer(num_generations=4, per_device_train_batch_size=8, top_k=20, **same)
    choose(monkeypatch, lambda: {"group_size": 2, "temperature": 0.1, "top_k": 5})
    bounds = {"group_size": (2, 4), "temperature": (0.6, 1.0), "top_k": (5, 20)}
    wattgate.trl.attach(trainer, out="run", **bounds, **SLACK)
    trainer.train()
    assert torch.equal(weights(trainer), expected)
    assert changes("run") == [("group_size", 2), ("temperature", 0.6), ("top_k", 5)]
    assert (trainer.num_generations, trainer.temperature, trainer.top_k) == (4, 1.0, 20)


def test_larger_groups_train_as_a_trainer_that_was_set_up_with_them(monkeypatch):
    expected = trained(max_steps=2, num_generations=6, per_device_train_batch_size=24)
    trainer = tiny.trainer(max_steps=2)
    choose(monkeypatch, lambda: {"group_size": 6})
    wattgate.trl.attach(trainer, group_size=(4, 8), **SLACK)
    trainer.train()
    assert torch.equal(weights(trainer), expected)


def test_auto_raises_the_group_size_and_says_which_knobs_it_leaves(caplog):
    class StopAtSix(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_training_stop = sizes[-1] == 24

    def vowels(completions, **_):
        sizes.append(len(completions))
        # The controller must see the rollout end.
        time.sleep(0.15)
        return tiny.vowels(completions)

    trainer, sizes = tiny.trainer(), []
    trainer.reward_funcs[0] = vowels
    trainer.add_callback(StopAtSix())
    wattgate.trl.attach(trainer, out="run", group_size=(2, 8), temperature=(0.5, 1.0), **SLACK)
    trainer.train()
    assert (sizes[0], changes("run")[-1]) == (16, ("group_size", 6))
    assert "wattgate: temperature= will not move" in caplog.text


def test_a_group_size_that_would_drop_rows_is_rounded_up(monkeypatch):
    trainer = tiny.trainer(
        num_generations=8, per_device_train_batch_size=4, steps_per_generation=4, max_steps=4
    )
    choose(monkeypatch, lambda: {"group_size": 3})
    wattgate.trl.attach(trainer, out="run", group_size=(2, 8), **SLACK)
    trainer.train()
    assert changes("run") == [("group_size", 4)]


def test_resuming_from_a_checkpoint_resumes_the_controller(caplog):
    settings = {"output_dir": "saved", "save_strategy": "steps", "save_steps": 4}
    first = tiny.trainer(max_steps=4, **settings)
    wattgate.trl.attach(first, budget="2W@1s", **CPU)
    first.train()
    path = Path("saved/checkpoint-4/wattgate.json")
    saved = json.loads(path.read_text())
    saved["controller"]["phases"].append("only in the checkpoint")
    path.write_text(json.dumps(saved))

    second = tiny.trainer(max_steps=8, **settings)
    wattgate.trl.attach(second, budget="2W@1s", out="run", **CPU)
    second.train(resume_from_checkpoint=True)
    assert ("controller", "resumed") in changes("run")
    assert "only in the checkpoint" in Path("saved/checkpoint-8/wattgate.json").read_text()

    path.write_text("{ torn")
    third = tiny.trainer(max_steps=5, **settings)
    wattgate.trl.attach(third, **SLACK)
    third.train("saved/checkpoint-4")
    assert third.state.global_step == 5 and "learns afresh" in caplog.text


@pytest.mark.parametrize("broken", ["set_phase", "report", "status", "knobs", "state_dict"])
def test_a_fault_warns_once_and_training_goes_on_unchanged(monkeypatch, caplog, broken):
    def fail(*_, **__):
        raise RuntimeError("broken on purpose")

    settings = {"max_steps": 2, "logging_steps": 1}
    expected, trainer = trained(**settings), tiny.trainer(**settings)
    attachment = wattgate.trl.attach(trainer, temperature=(0.5, 1.0), **SLACK)
    with monkeypatch.context() as patch, caplog.at_level(logging.WARNING, "wattgate"):
        patch.setattr(wattgate.Session, broken, property(fail) if broken == "knobs" else fail)
        trainer.train()
    assert caplog.text.count("broken on purpose") == 1
    assert torch.equal(weights(trainer), expected)
    assert attachment.session.summary is not None


@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_evaluation_copies_and_a_lost_record_do_no_harm():
    class Meddle(transformers.TrainerCallback):
        def on_step_end(self, *_, model, **__):
            shutil.rmtree("run", ignore_errors=True)
            copy.deepcopy(model.model)(torch.ones(1, 2, dtype=torch.long))

    trainer = tiny.trainer(
        max_steps=2, dataloader_num_workers=1, eval_strategy="steps", eval_steps=1
    )
    trainer.add_callback(Meddle())
    attachment = wattgate.trl.attach(trainer, budget="5W", out="run", **CPU)
    trainer.train()
    assert trainer.state.global_step == 2
    assert "eval_loss" in trainer.evaluate() and attachment.session.summary["tokens"] > 0
    attachment.detach()
    assert not {"train", "log", "_generate", "_wattgate"} & vars(trainer).keys()
    assert not any(module._forward_pre_hooks for module in trainer.model.modules())


def test_the_jobs_own_error_passes_through_and_ends_the_record():
    trainer = tiny.trainer()
    trainer.reward_funcs[0] = lambda **_: 1 / 0
    wattgate.trl.attach(trainer, out="run", **SLACK)
    with pytest.raises(ZeroDivisionError):
        trainer.train()
    assert rows("run", "events")[-1]["event"] == "end"


@pytest.mark.parametrize("version", ["0.28.0", "1.21.0.dev0", "2.0.0"])
def test_an_unsupported_version_is_refused_naming_those_that_work(monkeypatch, version):
    trainer = tiny.trainer()
    monkeypatch.setattr(trl, "__version__", version)
    with pytest.raises(wattgate.Error, match=r"0\.29\.1 to 1\.20"):
        wattgate.trl.attach(trainer, **SLACK)


@pytest.mark.parametrize(
    "bounds", [{"group_size": (1, 4)}, {"group_size": (6, 8)}, {"top_k": (5, 20)}]
)
def test_bounds_that_cannot_be_kept_are_refused(bounds):
    with pytest.raises(wattgate.Error, match=r"trainer's own|no advantage"):
        wattgate.trl.attach(tiny.trainer(), **bounds, **SLACK)


def test_the_callback_measures_any_trainer_and_its_loggers_get_the_figures():
    seen = []

    class Logger(transformers.TrainerCallback):
        def on_log(self, *_, logs, **__):
            seen.append(dict(logs))

    args = transformers.TrainingArguments(
        "out",
        max_steps=4,
        per_device_train_batch_size=2,
        use_cpu=True,
        report_to=[],
        include_num_input_tokens_seen="all",
    )
    data = [{"input_ids": [2, 3, 4], "labels": [2, 3, 4]}] * 8
    trainer = transformers.Trainer(tiny.model(), args, train_dataset=data, callbacks=[Logger()])
    wattgate.transformers.attach(trainer, budget="0.1W", out="run", **CPU)
    trainer.train()
    analysis = wattgate.analyze("run")
    assert (analysis["tokens"], analysis["run"]["paused_s"]) == (24, 0)
    assert seen[-1]["power/tokens"] == trainer.state.log_history[-1]["power/tokens"] == 24


def test_a_backward_pass_longer_than_the_window_is_paused_between_layers():
    layers = torch.nn.Sequential(*[torch.nn.Linear(256, 256) for _ in range(8)] * 12)
    loss, batch = 0, torch.ones(256, 256)
    with wattgate.Session(tight(2), out="run", **CPU) as session:
        with wattgate.torch.paced_layers(session, layers):
            began_s = time.thread_time()
            while time.thread_time() - began_s < 0.4:
                loss = loss + layers(batch).sum()
            with session.phase("backward"):
                loss.backward()
        assert not any(layer._forward_pre_hooks for layer in layers.modules())
    analysis = wattgate.analyze("run")
    assert_paced(analysis)
    assert next(it for it in analysis["phases"] if it["name"] == "backward")["mean_w"] < 5


def test_a_slack_budget_leaves_hooks_only_on_the_layers_of_long_passes():
    layers = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    hooked = []
    with wattgate.Session(**SLACK) as session, wattgate.torch.paced_layers(session, layers):
        for backward_s in (0, 0.25, 0):
            layers(torch.ones(2))
            hooked.append(bool(layers[1]._forward_pre_hooks))
            spin(backward_s)
    assert hooked == [True, False, True]
