"""A manifest or plan says which release can read it, and what we cannot honour is refused."""

import json

import pytest
from support.common import codes, documents, manifest, write_rows
from support.inline import in_process

import reshard
from reshard.model import serial


@pytest.fixture(autouse=True)
def inline():
    with in_process():
        yield


@pytest.fixture
def source(tmp_path):
    return write_rows(tmp_path / "a.jsonl", documents(8))


def reseal(path, change):
    """Edit a file as a later release would have written it, with a digest that matches."""
    document = json.loads(path.read_text())
    del document["digest"]
    change(document)
    path.write_text(json.dumps(serial.sealed(document)))


def test_a_manifest_and_a_plan_have_the_newest_format_and_every_option(source, tmp_path, out):
    reshard.plan(source, output=tmp_path / "plan.json", target_gpus=2)
    reshard.convert(source, output=out, target_gpus=2)
    for stored in (json.loads((tmp_path / "plan.json").read_text()), manifest(out)):
        assert stored["format_version"] == 3
        assert (stored["options"]["ngram"], stored["options"]["pack"]) == (13, None)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda document: document["options"].update(teleport=True), "does not know: teleport"),
        (lambda document: document.update(format_version=4), "format version 4"),
    ],
)
def test_an_unknown_option_in_a_manifest_or_plan_is_refused(source, tmp_path, out, change, words):
    plan, other = tmp_path / "plan.json", tmp_path / "other"
    reshard.plan(source, output=plan, target_gpus=2)
    reshard.convert(source, output=out, target_gpus=2)
    reseal(plan, change)
    reseal(out / "manifest.json", change)
    for use in (
        lambda: reshard.convert(plan=plan, output=other),
        lambda: reshard.verify(out),
        lambda: reshard.convert(out, output=other, target_gpus=1),
    ):
        with pytest.raises(reshard.ReshardError, match=words) as refusal:
            use()
        assert codes(refusal.value) == ["newer-format"]
    with pytest.raises(reshard.OutputError, match=words):
        reshard.convert(source, output=out, target_gpus=2)
