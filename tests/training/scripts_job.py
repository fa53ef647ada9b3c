"""One rank of a job that runs the scripts `train.py` and `trainer.py` with a model that is watched.

What the model saw, and its first gradients, go to `rank-N.pt`.
"""

import gc
import os
import runpy

import torch
import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_pre_hook
from transformers import GPT2Config, GPT2LMHeadModel, TrainingArguments


def new_model():
    torch.manual_seed(0)
    dropouts = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0)
    return GPT2LMHeadModel(GPT2Config(vocab_size=64, n_embd=16, n_layer=1, n_head=2, **dropouts))


def watch(path, **arguments):
    """Run a script's `main`, and return the training batches and the first step's gradients."""
    model, seen = new_model(), {"batches": []}

    def note_batch(model, _, inputs):
        if model.training:
            seen["batches"].append(inputs["input_ids"][0].tolist())

    def note_gradients(*_):
        seen.setdefault("gradients", [weights.grad.clone() for weights in model.parameters()])

    def settings(*folder, **given):
        return TrainingArguments(*folder, **given, max_grad_norm=0, save_steps=1)

    model.register_forward_pre_hook(note_batch, with_kwargs=True)
    main = runpy.run_path(path)["main"]
    main.__globals__.update(new_model=lambda: model, TrainingArguments=settings)
    with register_optimizer_step_pre_hook(note_gradients):
        main(**arguments)
    return seen | {"weights": model.state_dict()}


if __name__ == "__main__":
    dist.init_process_group("gloo")
    runs = {
        "train": watch("train.py"),
        "trainer": watch("trainer.py", epochs=3),
        "resumed": watch("trainer.py", epochs=3, checkpoint="checkpoints/checkpoint-5"),
        "accumulated": watch("trainer.py", accumulation=2),
    }
    torch.save(runs, f"rank-{os.environ['RANK']}.pt")
    gc.collect()
    dist.destroy_process_group()
