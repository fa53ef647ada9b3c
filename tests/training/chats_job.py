"""One rank of a job that runs each training script on packed and on unpacked chats.

The first batch that the model saw, and its first gradients, go to `rank-N.pt`.
"""

import gc
import os
import runpy
from functools import partial

import torch
import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_pre_hook
from transformers import LlamaConfig, LlamaForCausalLM

SCRIPTS = [
    f"{name}_{rows}" for name in ("train", "trainer", "trl") for rows in ("packed", "padded")
]


def new_model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config = LlamaConfig(vocab_size=512, num_attention_heads=2, initializer_range=0.5, **sizes)
    return LlamaForCausalLM(config)


def watch(script):
    model, seen = new_model(), {}

    def note_batch(module, inputs):
        if module.training and inputs[0].any():  # The check of isolation has only zeros.
            seen.setdefault("ids", inputs[0].flatten().tolist())

    def note_gradients(*_):
        seen.setdefault("gradients", [weights.grad.clone() for weights in model.parameters()])

    model.get_input_embeddings().register_forward_pre_hook(note_batch)
    main = runpy.run_path(f"{script}.py")["main"]
    names = main.__globals__
    names["new_model"] = lambda: model
    for name in names.keys() & {"TrainingArguments", "SFTConfig"}:
        names[name] = partial(names[name], max_grad_norm=0, logging_steps=1)
    if dist.get_rank() == 0:
        print(f"\nSCRIPT {script}", flush=True)
    with register_optimizer_step_pre_hook(note_gradients):
        main()
    return seen


if __name__ == "__main__":
    dist.init_process_group("gloo")
    torch.save({script: watch(script) for script in SCRIPTS}, f"rank-{os.environ['RANK']}.pt")
    gc.collect()
    dist.destroy_process_group()
