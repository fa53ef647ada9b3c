import importlib
import os
import re
import shutil
import subprocess
import sys
import wave
import zipfile
from pathlib import Path

import pytest
from PIL import Image
from support.common import ROOT, documents, manifest, read_rows, write_rows
from support.inline import in_process
from support.prose import SPANISH
from support.prose import page as prose_page
from support.small_tokenizers import write_tokenizer

import reshard
from reshard.steps import order

BIN = Path(sys.executable).parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def call(*words, cwd, **environment):
    environment = {**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}", **environment}
    done = subprocess.run(words, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{words}\n{done.stdout}{done.stderr}"
    return done.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    for name in ("reshard", "examples", "requirements"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("Makefile", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.mark.slow
def test_the_readme_runs_from_top_to_bottom(clone, tmp_path):
    set_up, *commands = blocks("README.md", "sh")
    assert re.findall(r"(?m)^make (\S+)", set_up) == ["demo", "test"]
    # This environment stands in for the one that make would download, and this run for `make test`.
    ready = [f"VENV={BIN.parent}", "-o", f"{BIN.parent}/.has-demo", "-o", f"{BIN.parent}/.has-test"]
    cache = {"HF_HOME": str(tmp_path)}
    shown = call("make", "demo", *ready, cwd=clone, **cache)
    rows = len(read_rows(clone / "demo/out"))
    assert f"train: {rows:,} rows with {rows * 256:,} tokens" in shown
    assert "-m pytest" in call("make", "--dry-run", "test", *ready, cwd=clone)
    for script in commands + blocks("docs/preparing.md", "sh") + blocks("docs/caching.md", "sh"):
        call("sh", "-ec", script, cwd=clone)
    for script in blocks("README.md", "python"):
        call(sys.executable, "-c", script, cwd=clone, **cache)
    for name, shards in {"packed": 4, "shards": 128, "shuffled": 128, "prepared": 8}.items():
        assert len(manifest(clone / "demo" / name)["splits"]["train"]["shards"]) == shards


def write_corpora(folder):
    texts = [*map(prose_page, range(2000)), prose_page(0) + " It ends here.", SPANISH, "Too short."]
    write_rows(folder / "raw/web/a.jsonl", [{"text": text} for text in texts])
    write_rows(folder / "raw/code/a.jsonl", documents(600, size=400))
    write_rows(folder / "benchmarks/test.jsonl", [{"question": texts[1]}])
    (folder / "job.yaml").write_text(with_own_tokenizer(*blocks("docs/pretraining.md", "yaml")))


def write_web_and_code(folder):
    for name, start in {"web": 0, "code": 1000}.items():
        write_rows(folder / "raw" / name / "a.jsonl", documents(600, start, size=400))


def write_chats(folder):
    turns = [
        [
            {"role": "user", "content": f"{n} + 1? " * 20},
            {"role": "assistant", "content": f"{n + 1}"},
        ]
        for n in range(600)
    ]
    write_rows(folder / "chats.jsonl", [{"messages": messages} for messages in turns])
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    (folder / "bpe/chat_template.jinja").write_text(template)


def write_media(folder):
    for name in ("photos/cat", "photos/dog", "speech"):
        (folder / name).mkdir(parents=True)
    for n in range(80):
        Image.new("RGB", (8, 8), n).save(folder / "photos" / ("cat", "dog")[n % 2] / f"{n}.jpg")
        with wave.open(str(folder / f"speech/{n}.wav"), "wb") as clip:
            clip.setparams((1, 2, 8000, 0, "NONE", ""))
            clip.writeframes(bytes(160))
    clips = [{"audio_filepath": f"{n}.wav", "duration": n / 2, "text": "a"} for n in range(80)]
    write_rows(folder / "speech/manifest.jsonl", clips)


def with_own_tokenizer(text):
    return re.sub(r"openai-community/gpt2|HuggingFaceTB/[\w-]+", "bpe", text)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("guide", "write", "output", "columns"),
    [
        ("pretraining", write_corpora, "out-16", ["input_ids", "seq_lengths"]),
        ("run", write_web_and_code, "stage2", ["input_ids", "origin", "seq_lengths"]),
        ("chat", write_chats, "out", ["input_ids", "labels", "seq_lengths"]),
        ("media", write_media, "speech-shards", ["audio", "duration", "text"]),
    ],
)
def test_a_guide_runs_from_top_to_bottom(tmp_path, guide, write, output, columns):
    write_tokenizer(tmp_path / "bpe")
    write(tmp_path)
    for script in blocks(f"docs/{guide}.md", "sh"):
        call("sh", "-ec", with_own_tokenizer(script), cwd=tmp_path, HF_HUB_OFFLINE="1")
    assert sorted(read_rows(tmp_path / output)[0]) == columns
    for saved in tmp_path.glob("*.py"):
        compile(saved.read_text(), saved.name, "exec")


@pytest.mark.slow
def test_a_built_wheel_does_the_main_job_outside_the_checkout(clone, tmp_path, out):
    call(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, cwd=clone)
    (wheel,) = tmp_path.glob("*.whl")
    assert "reshard/py.typed" in zipfile.ZipFile(wheel).namelist()
    site = tmp_path / "site"
    call("pip", "install", "--no-deps", "--no-index", "--target", site, wheel, cwd=tmp_path)
    installed = {"cwd": tmp_path, "PYTHONPATH": str(site)}
    assert str(site) in call(sys.executable, "-c", "import reshard; print(reshard)", **installed)
    write_rows(tmp_path / "a.jsonl.zst", documents(50))
    call(
        site / "bin/reshard", "convert", "a.jsonl.zst", "-o", out, "--target-gpus", "5", **installed
    )
    assert read_rows(out) == documents(50)


def test_the_example_of_a_new_step_leaves_out_short_texts(tmp_path, out, monkeypatch):
    (tmp_path / "min_chars.py").write_text(blocks("docs/architecture.md", "python")[-1])
    monkeypatch.syspath_prepend(tmp_path)
    step, usual = importlib.import_module("min_chars").MinChars(3), order._curating
    monkeypatch.setattr(order, "_curating", lambda options: [step, *usual(options)])
    source = write_rows(tmp_path / "a.jsonl", [{"text": t} for t in ("éé", "abc", None, "abcd")])
    with in_process():
        reshard.convert(source, output=out, target_gpus=1)
        assert reshard.verify(out, against=source).ok
    assert read_rows(out) == [{"text": "abc"}, {"text": "abcd"}]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_the_readme_lists_every_page(page):
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text()):
        target = page.parent / link if link else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), f"{link}#{anchor}"
    assert page.name == "README.md" or f"(docs/{page.name})" in PAGES[0].read_text()
