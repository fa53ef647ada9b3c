import random
import re
from functools import partial

import pytest
from support.common import flip, manifest, published, read_rows, write_rows
from support.jobs import fault, run
from support.prose import logged

import reshard
from reshard.engine import masks
from reshard.errors import UsageError
from reshard.exchange import levels
from reshard.steps.select.near_duplicates import grams, stages, step

pytestmark = pytest.mark.usefixtures("quick")


def five_grams(text):
    words = re.findall(r"[^\W_]+", text.casefold())
    return {tuple(words[at : at + 5]) for at in range(len(words) - 4)} or {text}


def jaccard(one, other):
    return len(one & other) / len(one | other)


def words(chance, count):
    return [f"w{chance.randrange(10**6)}" for _ in range(count)]


def families(seed):
    """Return copies of all lengths and similarities, chains of edits, and the pages of a site."""
    chance, texts = random.Random(seed), []
    for _ in range(70):
        own = words(chance, chance.choice([6, 9, 14, 30, 80, 250]))
        texts += [own, own + words(chance, round(len(own) * chance.uniform(0, 0.5)))]
    chain, template = words(chance, 160), words(chance, 120)
    texts += [chain[start : start + 100] for start in range(0, 60, 10)]
    site = [template + words(chance, chance.randint(22, 70)) for _ in range(120)]
    texts += site + [page[:-2] for page in site[::10]]
    chance.shuffle(texts)
    # The site's nearly empty pages come last, when every group that they fall in is large.
    texts += [template + words(chance, chance.randint(0, 6)) for _ in range(10)]
    return [" ".join(text) for text in texts]


def convert(tmp_path, texts, **options):
    rows = [{"id": index, "text": text} for index, text in enumerate(texts)]
    source, out = write_rows(tmp_path / "raw/a.jsonl", rows).parent, tmp_path / "out"
    reshard.convert(source, output=out, target_gpus=1, near_dedup="text", overwrite=True, **options)
    return [row["id"] for row in read_rows(out)]


@pytest.mark.parametrize(("similarity", "is_divided"), [(0.75, False), (0.75, True), (0.55, False)])
def test_the_rows_go_that_comparing_every_pair_would_drop(
    tmp_path, out, monkeypatch, similarity, is_divided
):
    if is_divided:  # Many masks, buckets and parts, and levels of spill, as with billions of rows.
        monkeypatch.setattr(masks, "MASK_ROWS", 48)
        monkeypatch.setattr(levels, "FAN_OUT", 4)
        monkeypatch.setattr(levels, "task_bytes", lambda _: 50_000)
        monkeypatch.setattr(levels, "Exchange", partial(levels.Exchange, buffer_bytes=20_000))
        monkeypatch.setattr(step, "BUCKET_BANDS", 2000)
        monkeypatch.setattr(stages, "BUCKET_ROWS", 64)
        monkeypatch.setattr(stages, "PART_BYTES", 4000)
    texts, kept = families(3), []
    sets = list(map(five_grams, texts))
    for index, own in enumerate(sets):
        if all(jaccard(own, sets[other]) < similarity for other in kept):
            kept.append(index)
    assert convert(tmp_path, texts, similarity=similarity) == kept
    assert manifest(out)["near_duplicate_rows"] == len(logged(out)) == len(texts) - len(kept) > 40
    for entry in logged(out):
        row, matched = entry["row"], entry["matched"]["row"]
        assert entry["reason"] == "near-duplicate" and matched < row and matched in kept
        assert entry["similarity"] == pytest.approx(jaccard(sets[row], sets[matched]), abs=1e-4)


@pytest.mark.parametrize(
    ("one", "other", "is_dropped"),
    [
        ("one two three four five", "ONE, two_three...\nFour (five)", True),
        ("die große Straße ist schön", "DIE GROSSE STRASSE IST SCHÖN", True),
        ("má ma mà mã mạ", "ma ma ma ma ma", False),
        (
            "今天天气很好我们去公园散步然后回家吃饭",
            "今天天气很好。我们去公园散步然后回家吃饭吧",
            True,
        ),
        ("今天天气很好我们去公园散步", "今天天气很好他们在学校读书", False),
        ("four words are few", "four words are few", True),
        ("I like C++", "I like C#", False),
        ("🙂", "🙁", False),
        ("\u2764\ufe0f " * 5, "\u2600\ufe0f " * 5, False),  # These are hearts and suns.
        ("#\ufe0f\u20e3 " * 5, "*\ufe0f\u20e3 " * 5, False),
        ("ｷｮｳﾊｺｳｴﾝﾆｲｷﾏｼｮｳ", "ｷｮｳﾊｺｳｴﾝﾆｲｷﾏｼｮｳﾖ", True),
        ("", "", True),
        (None, None, False),
    ],
)
def test_what_counts_as_the_same_words(tmp_path, one, other, is_dropped):
    assert convert(tmp_path, ["x", one, other]) == [0, 1, 2][: 2 if is_dropped else 3]


def test_a_long_text_has_the_same_grams_however_it_is_cut(tmp_path, out, monkeypatch):
    monkeypatch.setattr(grams, "_WINDOW", 100)
    own = words(random.Random(0), 504)
    assert convert(tmp_path, [" ".join(own), "  ".join(own[:454])]) == [0]
    assert logged(out)[0]["similarity"] == 0.9


def test_other_splits_stay_whole_and_no_drawn_row_has_a_twin_in_train(tmp_path, out):
    texts = families(4)
    write_rows(tmp_path / "raw/test.jsonl", [{"id": -1, "text": t} for t in texts[-2:] * 2])
    kept = convert(tmp_path, texts, validation=0.3, shuffle=True)
    assert len(read_rows(out, "test")) == 4
    assert logged(out)[-1]["matched"]["split"] == "test"
    held_out = [five_grams(r["text"]) for s in ("test", "validation") for r in read_rows(out, s)]
    train = [five_grams(texts[index]) for index in kept]
    assert max(jaccard(one, other) for one in train for other in held_out) < 0.75


@pytest.mark.parametrize("own_words", [0, 20])
def test_a_repeated_page_or_template_is_compared_a_few_times_a_row(
    tmp_path, monkeypatch, own_words
):
    compared, real, chance = [], grams.jaccard, random.Random(0)
    monkeypatch.setattr(grams, "jaccard", lambda a, b: compared.append(len(a)) or real(a, b))
    template = words(chance, 70)
    texts = [" ".join(template + words(chance, own_words)) for _ in range(3000)]
    assert len(convert(tmp_path, texts)) == (3000 if own_words else 1)
    assert sum(compared) < 10 * len(texts)


def test_a_cache_keeps_the_grams_for_another_similarity(tmp_path, out):
    texts, cache = families(5), tmp_path / "cache"
    convert(tmp_path, texts, similarity=0.9)
    expected, options = published(out), {"target_gpus": 1, "near_dedup": "text", "cache": cache}
    reshard.plan(tmp_path / "raw", **options)
    again = reshard.convert(tmp_path / "raw", output=tmp_path / "again", similarity=0.9, **options)
    assert published(tmp_path / "again") == expected
    assert [(r.reused_rows, r.computed_rows) for r in again.reuse if r.step == "near dedup"] == [
        (len(texts), 0)
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"near_dedup": "id"}, "needs text, and `id` is int64"),
        ({"near_dedup": "txt"}, "txt"),
        ({"near_dedup": "text", "similarity": 75}, "from 0.5 to 1"),
        ({"similarity": 0.9}, "is a setting of"),
    ],
)
def test_wrong_options_are_refused(tmp_path, options, message):
    source = write_rows(tmp_path / "a.jsonl", [{"id": 1, "text": "a"}])
    with pytest.raises(UsageError, match=message):
        reshard.plan(source, target_gpus=1, **options)


@pytest.mark.slow
@pytest.mark.parametrize("torn", [None, "0.grams", "0.records"])
def test_a_killed_search_goes_on_even_if_its_files_are_torn(tmp_path, out, torn):
    texts = [" ".join(words(random.Random(0), 40))] * 9
    convert(tmp_path, texts)
    again = tmp_path / "again"
    command = ["convert", tmp_path / "raw", "-o", again, "--target-gpus", 1, "--near-dedup", "text"]
    run(*command, faults=[fault("kill-all", r".* replace .*spill/pairs/buckets")], status=-9)
    if torn:
        flip(next(again.glob(f".reshard/**/grams/{torn}")))
    steps = [each["step"] for each in run(*command, faults=[]).trace]
    assert any(" replace " in each and "/grams/" in each for each in steps) == bool(torn)
    assert published(again) == published(out)
