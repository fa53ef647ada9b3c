"""With any model, a packed document is modelled as if it were alone, or else the script stops."""

import pytest
import torch
from support.common import read_rows, write_rows

import reshard

pytestmark = pytest.mark.slow

DOCUMENTS = [[1, 2, 3, 4, 5], [6, 7, 8], [9, 10, 11, 12], [13, 14]]
SIZES = {"vocab_size": 16, "hidden_size": 16, "num_hidden_layers": 2}
KINDS = {
    "llama": {"num_attention_heads": 2, "intermediate_size": 16},
    "gpt2": {"num_attention_heads": 2},
    "mamba": {},
    "bloom": {"num_attention_heads": 2},
}


def tiny(kind):
    """A model whose config turns the cache on, as that of a pretrained one does."""
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, use_cache=True, **SIZES, **KINDS[kind])
    return AutoModelForCausalLM.from_config(config).eval()


@pytest.fixture(params=["train", "trainer"])
def script(request, tmp_path, monkeypatch, quick):
    monkeypatch.chdir(tmp_path)
    rows = [{"input_ids": ids, "labels": ids} for ids in DOCUMENTS]
    source = write_rows(tmp_path / "a.jsonl", rows)
    reshard.convert(source, output="out", target_gpus=1, pack=8, pack_method="best-fit")
    exec(reshard.show("out", recipe=request.param).recipe, names := {})
    return names


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_keeps_documents_apart_or_is_stopped_with_a_way_out(script, tmp_path, kind):
    model, loader = tiny(kind), script["loader"]
    if kind in ("mamba", "bloom"):
        script["new_model"] = lambda: model
        with pytest.raises(SystemExit, match="collate_fn=collate_apart"):
            script["main"]()
        loader.collate_fn = script["collate_apart"]
    script["check_isolation"](model)

    batch = loader.collate_fn(read_rows(tmp_path / "out"))
    labels = batch.pop("labels")
    alone = [torch.tensor([ids]) for ids in DOCUMENTS]
    expected = sum(model(ids, labels=ids).loss * (ids.numel() - 1) for ids in alone)
    found = script["summed_loss"](model(**batch).logits, labels)
    torch.testing.assert_close(found, expected, rtol=1e-6, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_check_notices_a_collator_that_leaves_the_cache_on(script, dtype):
    model = tiny("llama").to(dtype)
    script["check_isolation"](model)
    script["loader"].collate_fn = lambda rows: script["collate"](rows) | {"use_cache": True}
    with pytest.raises(SystemExit, match="LlamaForCausalLM lets packed documents see each other"):
        script["check_isolation"](model)
