from support.chat_templates import OWN, said, write_model
from support.common import write_rows

import reshard


def test_a_step_shows_the_answers_of_chats_that_start_alike(tmp_path, out, quick):
    start = [said("system", "Be brief and be kind. " * 20), said("user", "Which?")]
    rows = [{"messages": [*start, said("assistant", f"Number{n}")]} for n in range(4)]
    source, model = write_rows(tmp_path / "a.jsonl", rows), write_model(tmp_path / "model", OWN)
    job = {"target_gpus": 1, "batch_size": 1, "shuffle": True, "pack": 4096}
    reshard.convert(source, output=out, tokenize=model, chat=True, **job)
    shown = str(reshard.show(out, step=0))
    assert all(f"⟦Number{n}" in shown for n in range(4)), shown
