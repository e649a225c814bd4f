"""What the tests of single and of distributed training share."""

import functools
import gc
import sys
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).parents[2] / "examples"))
import tiny

torch.set_num_threads(1)
# Every trainer asks for full collections, which would walk all that was imported.
gc.freeze()


def weights(trainer):
    return torch.cat([it.detach().flatten() for it in trainer.model.parameters()])


@functools.cache
def trained(**settings):
    trainer = tiny.trainer(**settings)
    trainer.train()
    return weights(trainer)


def with_noise_fixed_per_row(**settings):
    """Samples by Gumbel noise that follows from the step, the row and the position alone.

    Gives the trainer, and the list that gets the size of each call to `generate`.
    """
    trainer = tiny.trainer(generation_kwargs={"do_sample": False}, **settings)
    generate, sizes = trainer.model.generate, []

    @functools.wraps(generate)
    def generate_with_noise(input_ids, **kwargs):
        first_row = sum(sizes)
        sizes.append(len(input_ids))

        def add_noise(so_far, scores):
            position = so_far.shape[1] - input_ids.shape[1]
            seeds = [1000 * (first_row + row) + position for row in range(len(scores))]
            generators = [torch.Generator().manual_seed(seed) for seed in seeds]
            uniform = torch.stack([torch.rand(scores.shape[1], generator=it) for it in generators])
            return scores - (-uniform.log()).log()

        # Greedy decoding draws nothing, so the shuffle that follows is the same too.
        return generate(input_ids=input_ids, logits_processor=[add_noise], **kwargs)

    trainer.model.generate = generate_with_noise
    return trainer, sizes
