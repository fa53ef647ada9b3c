"""Each trainer's own reader gets the documents, when it is set up as the printed lines say."""

import subprocess
from itertools import chain

import pytest
import yaml

import reshard

pytestmark = [pytest.mark.trainers, pytest.mark.usefixtures("quick")]


@pytest.fixture(params=[None, 65_499, 65_500, 65_536, 65_537])
def exported(request, tokenized, tmp_path):
    """Give a function that exports with a vocabulary at each edge, and returns the config."""

    def export(trainer):
        options = {"to": trainer, "output": tmp_path / "it's here", "vocab_size": request.param}
        return reshard.export(tokenized[0], **options)

    return export


def windows(documents, length):
    ids = list(chain(*documents))
    return [ids[start : start + length] for start in range(0, len(ids) - length + 1, length)]


def test_megatron(exported, tokenized, small_parts):
    from megatron.core.datasets.indexed_dataset import DType, IndexedDataset

    result = exported("megatron")
    for line, split in zip(result.config.splitlines(), ("train", "test"), strict=False):
        words = subprocess.check_output(["bash", "-c", f"printf '%s\\n' {line}"], text=True)
        flag, *prefixes = words.splitlines()
        parts = [IndexedDataset(prefix) for prefix in prefixes]
        assert flag == f"--{split}-data-path"
        assert [part[n].tolist() for part in parts for n in range(len(part))] == tokenized[1][split]
        for part in parts:
            assert part.document_indices.tolist() == list(range(len(part) + 1))
            assert part.index.dtype == DType.optimal_dtype(result.vocabulary_size)


def test_nanotron(exported, tokenized):
    from datatrove.utils.dataset import DatatroveFolderDataset

    config, documents = (
        yaml.safe_load(exported("nanotron").config)["dataset"],
        tokenized[1]["train"],
    )
    (folder,), width = config["dataset_folder"], config["token_size_in_bytes"]
    data = DatatroveFolderDataset(folder, 31, "*.ds", token_size=width, return_positions=True)
    rows = [data[index] for index in range(len(data))]
    assert [row["input_ids"].tolist() for row in rows] == windows(documents, 32)
    positions = windows((range(len(ids)) for ids in documents), 32)
    for row, expected in zip(rows, positions, strict=True):
        assert [n == 0 for n in row["positions"].tolist()[1:]] == [n == 0 for n in expected[1:]]


def test_olmo(exported, tokenized, tmp_path):
    import olmo_core.data
    from olmo_core.data.utils import iter_document_indices

    names, documents = vars(olmo_core.data) | {"sequence_length": 32}, tokenized[1]["train"]
    exec(exported("olmo").config, names)
    config = names["dataset"].replace(work_dir=str(tmp_path / "work"))
    assert config.replace(dtype=None).get_dtype() == config.get_dtype()
    data = config.build()
    data.prepare()
    assert [data[n]["input_ids"].tolist() for n in range(len(data))] == windows(documents, 32)
    (path,) = data.paths
    listed = list(iter_document_indices(path))
    assert [stop - start for start, stop in listed] == list(map(len, documents))
    end = config.tokenizer.eos_token_id
    assert list(iter_document_indices(path, eos_token_id=end, dtype=data.dtype)) == listed
