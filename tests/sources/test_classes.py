"""Labels and splits that come from where files lie, in the layouts of well-known datasets."""

import pytest
from support.common import codes, load, read_rows
from support.media_sources import images, write
from support.source_folders import listing

import reshard
from reshard.discovery import archives

pytestmark = pytest.mark.usefixtures("quick")

OMNIGLOT = images(*(f"{script}/c{n}/0.png" for script in ("Greek", "Latin") for n in (1, 2)))


def labels(*sources, **options):
    """Return each split's labels, in the order of its files."""
    found = {}
    for file in listing(*sources, **options).files:
        own = [member.label for member in file.members] or [file.constants.get("label")]
        found.setdefault(file.split, []).extend(own)
    return found


def packed(tmp_path, name, files):
    return write(tmp_path / "packed" / name, files).read_bytes()


@pytest.mark.parametrize(
    ("names", "wanted"),
    [
        (
            ["t/train/n1/images/a", "t/train/n2/images/b", "t/val/images/val_0"],
            {"train": ["n1", "n2"], "validation": [None]},
        ),
        (
            ["train/n1/images/a", "train/n2/images/b", "val/n2/c"],
            {"train": ["n1", "n2"], "validation": ["n2"]},
        ),
        (
            ["cat/test/a", "cat/train/a", "dog/test/a", "dog/train/a"],
            {"test": ["cat", "dog"], "train": ["cat", "dog"]},
        ),
        (["animals/cat/a", "plants/rose/a"], {"train": ["cat", "rose"]}),
        (["train_a/cat/a", "train_a/dog/a", "train_b/cat/a"], {"train": ["cat", "dog", "cat"]}),
        (["train2017/a", "val2017/a"], {"train": [None], "validation": [None]}),
        (["glass/flask", "glass/test_tube", "metal/tongs"], {"train": ["glass", "glass", "metal"]}),
        (["a", "b", "test_tube_1", "test_tube_2"], {"train": [None] * 4}),
        (["a", "b", "c", "test_1", "test_2"], {"train": [None] * 3, "test": [None] * 2}),
        (["a_test_1", "a_train_1", "logo"], {"test": [None], "train": [None] * 2}),
    ],
)
def test_the_class_is_where_the_folders_differ(names, wanted, tmp_path):
    assert labels(write(tmp_path, images(*(f"{name}.png" for name in names)))) == wanted


def test_class_names_that_repeat_are_refused_until_the_user_decides(tmp_path, out):
    source = write(tmp_path / "raw", OMNIGLOT)
    with pytest.raises(reshard.UsageError, match=r"Greek/c1 and Latin/c1.*--label-from 2,1"):
        listing(source)
    assert labels(source, label_from="1") == {"train": ["c1", "c2", "c1", "c2"]}
    assert labels(source, label_from="2") == {"train": ["Greek", "Greek", "Latin", "Latin"]}
    assert labels(source, label_from="none") == {"train": [None] * 4}
    assert listing(source, columns=("image",)).files
    with pytest.raises(reshard.UsageError, match="names no folder"):
        listing(source, label_from="3")
    reshard.convert(source, output=out, target_gpus=1, label_from="2,1")
    rows = load(out)["train"]
    names = rows.features["label"].int2str(list(rows["label"]))
    assert names == ["Greek/c1", "Greek/c2", "Latin/c1", "Latin/c2"]


def test_sources_that_have_the_same_class_folders_share_labels_with_a_warning(tmp_path):
    sources = sorted(write(tmp_path, OMNIGLOT).iterdir())
    assert labels(*sources) == {"train": ["c1", "c2", "c1", "c2"]}
    assert [finding.code for finding in listing(*sources).findings] == ["ambiguous-class"]


@pytest.mark.parametrize("suffix", ["zip", "tar"])
def test_archives_are_classes_unless_they_are_numbered(suffix, tmp_path):
    for name in ("named/st. bernard", "named/st. john", "digits/0", "digits/1"):
        write(tmp_path / f"{name}.{suffix}", images("a.png"))
    wanted = {"train": ["st. bernard", "st. john"]}
    assert labels(tmp_path / "named") == labels(*sorted(tmp_path.glob("named/*"))) == wanted
    (warning,) = listing(tmp_path / "digits").findings
    assert "--label-from 1" in warning.fix
    assert not listing(tmp_path / "digits", label_from="none").findings
    assert labels(tmp_path / "digits", label_from="1") == {"train": ["0", "1"]}


def test_numbered_archives_may_share_their_classes(tmp_path):
    for number in range(2):
        write(tmp_path / f"part-{number}.zip", images("cat/a.png", "dog/a.png"))
    assert labels(tmp_path) == {"train": ["cat", "dog"] * 2}
    assert not listing(tmp_path).findings


@pytest.mark.parametrize(("outer", "inner"), [("tar", "tar"), ("zip", "zip"), ("tar.gz", "zip")])
def test_archives_in_an_archive_are_classes(outer, inner, tmp_path, out):
    photos = images("n1_0.JPEG", "n2_0.JPEG")
    classes = {
        f"{name[:2]}.{inner}": packed(tmp_path, f"a.{inner}", {name: data})
        for name, data in photos.items()
    }
    source = write(tmp_path / f"raw/train.{outer}", classes)
    assert labels(source) == {"train": ["n1", "n2"]}
    reshard.convert(source.parent, output=out, target_gpus=1)
    assert read_rows(out) == [
        {"image": {"bytes": data, "path": name}, "label": number}
        for number, (name, data) in enumerate(photos.items())
    ]
    reshard.verify(out, against=source.parent)


def test_an_inner_archive_that_is_cut_or_too_slow_to_read_is_refused(tmp_path, monkeypatch):
    whole = packed(tmp_path, "a.tar", images("0.png", "1.png"))
    cut = write(tmp_path / "cut.tar", {"a.tar": whole, "b.tar": whole[:3000]})
    assert "truncated" in [finding.code for finding in listing(cut).findings]
    monkeypatch.setattr(archives, "_DEEPEST_INNER_ARCHIVE", 100)
    with pytest.raises(reshard.DataError, match="Unpack the outer archive"):
        listing(write(tmp_path / "deep.zip", {"a.tar": whole}))


@pytest.mark.parametrize("empty", ["more.tar", "photos-0.tar.gz"])
def test_an_empty_tar_hides_no_images(empty, tmp_path):
    write(tmp_path / "photos-1.tar.gz", images("cat/0.png", "dog/0.png"))
    write(tmp_path / empty, {})
    assert labels(tmp_path) == {"train": ["cat", "dog"]}
    assert [finding.code for finding in listing(tmp_path).findings] == ["empty-file"]


@pytest.mark.parametrize("name", ["raw", "raw.tar.gz"])
def test_texts_in_class_folders_can_get_labels(name, tmp_path, out):
    texts = {"train/neg/0.txt": b"Dull.", "train/pos/1.txt": b"Fine.", "test/pos/2.txt": b"Good."}
    source, options = write(tmp_path / name, texts), {"sample_by": "document"}
    assert codes(reshard.scan(source, **options), "warning") == ["missing-column"]
    reshard.convert(source, output=out, target_gpus=1, label_from=1, **options)
    assert load(out)["test"].features["label"].names == ["neg", "pos"]
    assert read_rows(out) == [{"text": "Dull.", "label": 0}, {"text": "Fine.", "label": 1}]
    assert read_rows(out, "test") == [{"text": "Good.", "label": 1}]


def test_classes_under_other_folders_in_another_split_get_a_warning(tmp_path):
    names = [f"{place}/c{n}/0.png" for place in ("train/Greek", "test/Latin") for n in (1, 2)]
    source = write(tmp_path, images(*names))
    assert [finding.code for finding in listing(source).findings] == ["ambiguous-class"]
    assert labels(source, label_from="2,1")["test"] == ["Latin/c1", "Latin/c2"]


def test_a_word_in_the_name_of_one_labelled_text_is_no_split(tmp_path):
    source = write(tmp_path, dict.fromkeys(["a/1.txt", "b/2.txt", "b/test_tube.txt"], b"x"))
    assert labels(source, label_from="1") == {"train": ["a", "b", "b"]}


def warnings(*sources, **options):
    return [f for f in listing(*sources, **options).findings if f.severity == "warning"]


@pytest.mark.parametrize(
    ("names", "level", "classes"),
    [
        (["00000/000000001", "00000/000000002", "00001/000010000"], 1, ["00000", "00000", "00001"]),
        (["images_001/images/a", "images_002/images/b"], 2, ["images_001", "images_002"]),
        (["all/fold1/a", "all/fold2/b"], 1, ["fold1", "fold2"]),
    ],
)
def test_numbered_parts_are_no_classes_unless_the_user_says_so(names, level, classes, tmp_path):
    source = write(tmp_path, images(*(f"{name}.png" for name in names)))
    assert labels(source) == {"train": [None] * len(names)}
    (warning,) = warnings(source)
    assert f"--label-from {level}" in warning.fix
    assert labels(source, label_from=str(level)) == {"train": classes}


@pytest.mark.parametrize(
    ("names", "classes", "is_doubtful"),
    [
        (["0/1", "1/2"], ["0", "1"], False),
        (["class_0/1", "class_1/2"], ["class_0", "class_1"], False),
        (["n01/n01_1", "n02/n02_1"], ["n01", "n02"], False),
        (["cat/part1/a", "cat/part2/b", "dog/part1/c"], ["cat", "cat", "dog"], False),
        (["00000/00000_00000", "00001/00000_00000"], ["00000", "00001"], True),
    ],
)
def test_other_numbered_folders_are_classes(names, classes, is_doubtful, tmp_path):
    source = write(tmp_path, images(*(f"{name}.png" for name in names)))
    assert labels(source) == {"train": classes}
    assert len(warnings(source)) == is_doubtful


@pytest.mark.parametrize(
    "pair", [("images", "gt"), ("JPEGImages", "SegmentationClass"), ("train", "train_masks")]
)
def test_images_and_their_masks_are_not_two_classes(pair, tmp_path):
    source = write(tmp_path, images(*(f"{folder}/{n}.png" for folder in pair for n in range(2))))
    with pytest.raises(reshard.UsageError, match=r"kinds of file.*mask_file_name"):
        listing(source)
    assert labels(source, include=(pair[0],)) == {"train": [None, None]}


def test_masks_are_a_class_among_many(tmp_path):
    classes = ["bags", "boots", "caps", "gloves", "masks", "ties"]
    assert labels(write(tmp_path, images(*(f"{c}/0.png" for c in classes)))) == {"train": classes}


def test_cyclegans_folders_name_a_split_and_a_class(tmp_path):
    names = [f"horse2zebra/{split}{side}/0.png" for split in ("train", "test") for side in "AB"]
    assert labels(write(tmp_path, images(*names))) == {"train": ["A", "B"], "test": ["A", "B"]}


def test_omniglots_evaluation_alphabets_stay_out_of_train(tmp_path):
    names = ["images_background/Greek/c1/0.png", "images_evaluation/Tengwar/c1/0.png"]
    found = labels(write(tmp_path, images(*names)), label_from="2,1")
    assert found == {"train": ["Greek/c1"], "test": ["Tengwar/c1"]}


@pytest.mark.parametrize("names", [["val/images/0.png"], ["val/Cat/0.png", "val/Dog/0.png"]])
def test_a_split_with_none_of_trains_classes_gets_a_warning(names, tmp_path):
    (warning,) = warnings(write(tmp_path, images("train/cat/0.png", "train/dog/0.png", *names)))
    assert "No file of validation lies in a class that train has" in warning.message


@pytest.mark.parametrize("name", ["raw", "raw.tar.gz"])
def test_imdbs_lists_and_features_are_no_reviews(name, tmp_path):
    reviews = ["train/neg/0.txt", "train/pos/1.txt", "train/unsup/2.txt", "test/pos/3.txt"]
    others = ["imdb.vocab", "imdbEr.txt", "train/urls_pos.txt", "test/labeledBow.feat"]
    source = write(tmp_path / name, {f"aclImdb/{each}": b"x" for each in reviews + others})
    stray, unsup = warnings(source, label_from="1")
    assert "beside the folders of the classes" in stray.message and "--exclude unsup" in unsup.fix
    found = labels(source, label_from="1", exclude=("unsup",))
    assert found == {"train": ["neg", "pos"], "test": ["pos"]}
