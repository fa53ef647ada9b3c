import re
import shutil
import subprocess
from types import SimpleNamespace

import pytest
import yaml
from datasets.exceptions import NonMatchingSplitsSizesError
from markdown_it import MarkdownIt
from support import jobs
from support.common import documents, load, manifest, published, read_rows, write_rows
from support.small_tokenizers import write_tokenizer

import reshard
from reshard.output import card as cards

CITATION = "@article{lee2020,\n  title={On {B}races}\n}"


def card(out):
    _, front, prose = (out / "README.md").read_text().split("---\n", 2)
    return yaml.safe_load(front), prose


def blocks(out, language):
    tokens = MarkdownIt().parse(card(out)[1])
    return [token.content for token in tokens if token.info == language]


def licensed(folder, licence, start=0, citation=CITATION):
    write_rows(folder / "a.jsonl", documents(20, start))
    front = f"---\nlicense: {licence}\npretty_name: The {folder.name}\n---\n"
    (folder / "README.md").write_text(
        f"{front}## Citation\n````bibtex\n{citation}\n````\n## More\n"
    )
    return folder


def test_each_reading_snippet_gives_one_split(tmp_path, out):
    source = write_rows(tmp_path / "a.jsonl", documents(45))
    reshard.convert(source, output=out, target_gpus=4, validation=3, remainder="hold-out")
    snippets = [block for block in blocks(out, "python") if "table = " in block]
    assert len(snippets) == 3 and len(manifest(out)["splits"]) == 3
    for snippet in snippets:
        exec(snippet.replace("path/to/this/folder", "out"), names := {})
        table = names["table"].df() if "duckdb" in snippet else names["table"]
        assert list(table["id"]) == [row["id"] for row in read_rows(out)]


def test_one_sources_name_licence_and_citation_are_carried_over(tmp_path, out):
    reshard.convert(licensed(tmp_path / "web", "mit"), output=out, target_gpus=1)
    front, prose = card(out)
    assert (front["license"], front["pretty_name"]) == ("mit", "The web")
    assert "\n# The web\n" in prose and blocks(out, "bibtex") == [CITATION + "\n"]
    assert len(load(out)["train"]) == 20
    shutil.move(tmp_path / "web", tmp_path / "moved")
    reshard.convert("moved", output="again", target_gpus=1)
    (out / "README.md").unlink()
    reshard.verify(out, against="moved", repair=True)
    assert published(out) == published(tmp_path / "again")


def test_several_licences_are_listed_and_none_is_set(tmp_path, out):
    sources = [licensed(tmp_path / "web", "mit"), licensed(tmp_path / "code", "odc-by", 20)]
    reshard.convert(sources, output=out, target_gpus=1)
    reshard.convert(out, output="later", target_gpus=2)
    for front, prose in map(card, (out, tmp_path / "later")):
        assert "license" not in front and "- web: `mit`\n- code: `odc-by`" in prose


def test_overwriting_replaces_our_licence_and_keeps_the_users(tmp_path, out):
    job = {"output": out, "target_gpus": 1, "overwrite": True}
    odd = "<!-- reshard: end -->\n```\n<script>x</script>"
    reshard.convert(licensed(tmp_path / "web", "mit", citation=odd), **job)
    assert "<script>" not in MarkdownIt().render(card(out)[1])
    reshard.convert(licensed(tmp_path / "code", "odc-by", 20), **job)
    assert card(out)[0]["license"] == "odc-by" and "<script>" not in card(out)[1]
    text = (out / "README.md").read_text()
    (out / "README.md").write_text(text.replace("license: odc-by", "license: other"))
    reshard.convert("web", **job)
    assert card(out)[0]["license"] == "other"


@pytest.mark.parametrize("job", [{"spec": "job.yaml"}, {"mix": {"x/a.jsonl": 1, "x/b.jsonl": 2}}])
def test_the_card_names_the_file_of_a_source_that_is_one_file(tmp_path, out, job):
    for number, name in enumerate("ab"):
        write_rows(tmp_path / f"x/{name}.jsonl", documents(20, 20 * number))
    (tmp_path / "job.yaml").write_text("sources: {web: x/a.jsonl, code: x/b.jsonl}")
    reshard.convert(**job, output=out, target_gpus=2)
    files = dict(re.findall(r"- `(\w+)` stands for .* `(.*)`\.", card(out)[1]))
    assert list(files.values()) == ["a.jsonl", "b.jsonl"]

    def with_paths(text):
        return re.sub(r"(path: |--mix )(\w+)", lambda m: f"{m[1]}x/{files[m[2]]}", text)

    for spec in blocks(out, "yaml"):
        (tmp_path / "sources.yaml").write_text(with_paths(spec))
    jobs.run(*with_paths(blocks(out, "sh")[0]).split()[1:], cwd=tmp_path)
    assert published(tmp_path / "OUT") == published(out)


def test_the_shards_of_an_earlier_output_are_one_source_and_give_no_title(tmp_path, out):
    source = write_rows(tmp_path / "a.jsonl", documents(41))
    reshard.convert(source, output="first", target_gpus=4, remainder="hold-out")
    reshard.convert("first", output=out, target_gpus=2)
    assert "\n# A dataset of id, " in card(out)[1]
    assert [(each.name, each.rows) for each in reshard.show(out).sources] == [
        ("data/train-*.parquet", 40),
        ("data/train_remainder-*.parquet", 1),
    ]


SPEC = """
sources:
  web: {path: [web, "it's $HOME"], weight: 2, where: id > 3, add: {twice: id * 2}, map: "f.py:f"}
  code: {path: code, weight: 1, rename: {id: number}, exclude: b.jsonl}
"""


@pytest.mark.parametrize(
    "job",
    [
        {"sources": "web", "where": "text <> '`$(x)`\n'", "tokenize": "bpe", "pack": 16, "seed": 3},
        {"sources": ["web", "it's $HOME"], "split": {"test": "code"}, "map": "f.py:f"},
        {"mix": {"web": 0.25, "code": 3}, "total": 30, "dedup": "text"},
        {"spec": "job.yaml"},
    ],
    ids=["one source", "splits", "mix", "spec"],
)
@pytest.mark.slow
def test_the_cards_command_rebuilds_the_output(tmp_path, out, job):
    for number, name in enumerate(["web", "code", "it's $HOME"]):
        write_rows(tmp_path / name / "a.jsonl", documents(20, 20 * number))
    write_tokenizer(tmp_path / "bpe")
    (tmp_path / "f.py").write_text("def f(batch):\n    return {'one': [1] * len(batch['id'])}\n")
    (tmp_path / "job.yaml").write_text(SPEC)
    reshard.convert(**job, output=out, target_gpus=2)
    assert str(tmp_path) not in (out / "README.md").read_text()
    for spec in blocks(out, "yaml"):
        (tmp_path / "sources.yaml").write_text(spec)
        shutil.move(tmp_path / "web", tmp_path / "first")
        (tmp_path / "web").mkdir()
        shutil.move(tmp_path / "first", tmp_path / "web/web")
        shutil.move(tmp_path / "it's $HOME", tmp_path / "web")
    (command,) = blocks(out, "sh")
    script = f"printf '%s\\0' {command}"
    words = subprocess.check_output(["bash", "-c", script], text=True).split("\0")[:-1]
    jobs.run(*["web" if word == "SOURCE" else word for word in words[1:]], cwd=tmp_path)
    assert published(tmp_path / "OUT") == published(out)


@pytest.mark.parametrize("link", ["LICENSE", "/home/ada/LICENSE", "https://example.org/terms"])
def test_only_a_licence_link_that_leads_somewhere_is_set(tmp_path, out, quick, link):
    source = licensed(tmp_path / "web", f"other\nlicense_name: own\nlicense_link: {link}")
    reshard.convert(source, output=out, target_gpus=1)
    front, prose = card(out)
    assert front["license_name"] == "own" and "/home/ada" not in prose
    assert front.get("license_link") == (link if link.startswith("https") else None)


def test_a_card_with_too_many_shards_names_as_many_as_fit():
    paths = [f"data/train-{number:05}-of-90000.parquet" for number in range(90_000)]
    shards = [SimpleNamespace(path=path) for path in paths]
    whole = SimpleNamespace(shards=shards, splits={"train": SimpleNamespace(shards=shards)})
    ((_, listed),) = map(dict.values, cards._data_files(whole))
    assert sum(len(f"    - {name}\n") for name in listed) < 810_000
    assert listed[0] == "data/train-00???-of-90000.parquet" and listed[-19_000:] == paths[-19_000:]


def test_a_card_with_patterns_loads_in_order_and_still_misses_a_shard(
    tmp_path, out, quick, monkeypatch
):
    monkeypatch.setattr(cards, "MOST_LISTED_BYTES", 0)
    rows = documents(6)
    reshard.convert(write_rows(tmp_path / "a.jsonl", rows), output=out, target_gpus=3, num_shards=3)
    assert card(out)[0]["configs"][0]["data_files"][0]["path"] == [
        "data/train-00???-of-00003.parquet"
    ]
    assert list(load(out, streaming=True)["train"]) == rows
    reshard.verify(out)
    (out / "data/train-00001-of-00003.parquet").unlink()
    with pytest.raises(NonMatchingSplitsSizesError):
        load(out)
