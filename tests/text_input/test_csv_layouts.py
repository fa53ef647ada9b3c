"""Tables as other programs write them: stray and escaped quotes, short rows and odd headers."""

import csv
import io

import pytest
from support.common import manifest, read_table
from support.exactness import convert, folder_of, kept, refusal, scan, write

from reshard.formats import streams, text_blocks

SKIP = {"on_error": "skip", "max_errors": "100%"}


@pytest.fixture
def small_runs(monkeypatch):
    monkeypatch.setattr(text_blocks, "FIRST_RUN_BYTES", 64)
    monkeypatch.setattr(streams, "BATCH_BYTES", 200)


def unquoted(rows, delimiter=","):
    lines = [rows[0], *(row.values() for row in rows)]
    return "".join(delimiter.join(map(str, cells)) + "\n" for cells in lines)


def numbered(count):
    return [{"id": number, "text": f"row {number}"} for number in range(count)]


@pytest.mark.parametrize(
    ("delimiter", "order", "first", "last"),
    [("\t", 1, 2, 6), (",", 1, 70, 71), (",", -1, 0, 79), (";", -1, 60, 79)],
)
def test_two_stray_quotes_never_merge_rows(tmp_path, small_runs, delimiter, order, first, last):
    rows = [dict(list(row.items())[::order]) for row in numbered(80)]
    rows[first]["text"], rows[last]["text"] = '"so it starts', 'and ends"'
    source = write(tmp_path / "a.csv", unquoted(rows, delimiter))
    (error,) = refusal(source, **SKIP)
    assert f"line {first + 2}" in error.message and "--quote none" in error.fix
    kept(source, rows, quote="none")


def test_lines_that_look_like_rows_can_be_confirmed_as_one_cell(tmp_path):
    source = write(tmp_path / "a.csv", 'id,text\n1,"a\n2,b"\n3,"c, d"\n')
    (error,) = refusal(source)
    assert "--quote '\"'" in error.fix and "--quote none" not in error.fix
    kept(source, [{"id": 1, "text": "a\n2,b"}, {"id": 3, "text": "c, d"}], quote='"')


@pytest.mark.parametrize(
    "rows",
    [
        [{"who": "Ada", "where": "1 Main St\nSalem, OR"}, {"who": "Bo", "where": "here"}],
        [{"id": 1, "text": "a\nb,c"}],
        [{"id": 1, "text": "a\n2,b"}, {"id": 3, "text": "one\ntwo\nthree"}],
        [{"text": "one\ntwo"}, {"text": "three"}],
    ],
)
def test_quoted_line_breaks_need_no_flag(tmp_path, rows):
    csv.writer(text := io.StringIO()).writerows([rows[0], *(row.values() for row in rows)])
    kept(write(tmp_path / "a.csv", text.getvalue()), rows)


@pytest.mark.parametrize("later", ["plain", "needs, quotes"])
@pytest.mark.parametrize("place", [0, 57])
def test_an_open_quote_costs_only_its_own_row(tmp_path, small_runs, place, later):
    rows = numbered(60)
    rows[place]["text"], rows[58]["text"] = '"never closed', later
    source = write(tmp_path / "a.csv", unquoted(rows).replace("needs, quotes", '"needs, quotes"'))
    del rows[place]
    result = kept(source, rows, num_shards=1, **SKIP)
    assert manifest(folder_of(result))["rejected_rows"] == 1


def test_a_long_rest_of_the_file_counts_as_many_errors(tmp_path):
    source = write(tmp_path / "a.csv", "id,text\n" + "1,a\n" * 200 + '2,"open\n' + "3\n" * 99)
    (error,) = refusal(source, on_error="skip")
    assert error.code == "too-many-errors" and "100 bad rows" in error.message


def test_a_stray_quote_in_the_header_takes_no_rows(tmp_path):
    source = write(tmp_path / "a.csv", 'id,"text\n1,a\n2,b"\n3,c\n')
    assert "--quote none" in refusal(source)[0].fix


def test_the_lines_of_a_cut_cell_do_not_become_rows(tmp_path):
    source = write(tmp_path / "a.csv", 'id,text\n1,a\n2,"Dear all\nhello,world\nand so')
    kept(source, [{"id": 1, "text": "a"}], **SKIP)


@pytest.mark.parametrize(
    ("other", "is_offered"), [('"a, b"', False), ('"a\nb"', False), ('"a"', True)]
)
def test_quote_none_is_offered_only_where_it_cuts_no_other_cell(tmp_path, other, is_offered):
    (error,) = refusal(write(tmp_path / "a.csv", f'id,text\n1,{other}\n2,"c" d\n'))
    assert ("--quote none" in error.message) == is_offered


def test_backslashes_escape_quotes_as_spark_writes_them(tmp_path):
    cells = {
        r'"a \"b\", c"': 'a "b", c',
        r'"\""': '"',
        r'"ends, with \\"': "ends, with \\",
        r'"C:\new, \\\"x"': r"C:\new, \"x",
        r"\"bare\"": '"bare"',
        r"\\host\new": r"\\host\new",
        '"two\n\\"lines\\""': 'two\n"lines"',
    }
    lines = (f'{cell},"",\n' for cell in cells)
    source = write(tmp_path / "a.csv", "text,empty,none\n" + "".join(lines))
    errors = refusal(source)
    assert "--backslash-escapes" in errors[0].message
    assert not any("--quote none" in error.message for error in errors)
    kept(source, [{"text": text, "empty": ""} for text in cells.values()], backslash_escapes=True)


def test_rows_may_leave_off_their_last_cells_on_request(tmp_path):
    source = write(tmp_path / "a.csv", 'n,text,note\n1\n2,"",x\n3,"a\nb"\n4,d')
    assert all("--pad-rows" in error.message for error in refusal(source))
    rows = [{"n": 1}, {"n": 2, "text": "", "note": "x"}, {"n": 3, "text": "a\nb"}]
    kept(source, [*rows, {"n": 4, "text": "d"}], pad_rows=True)
    (error,) = refusal(write(source, "a,b\n1,2\n1,2,3\n3,4\n"), pad_rows=True)
    assert error.line == 3


@pytest.mark.parametrize(
    "text",
    ['"mpg","gear"\n"Fiat",32.4,4\n"Lotus",30.4,5\n', "mpg\tgear\nFiat\t32.4\t4\nLotus\t30.4\t5\n"],
)
def test_the_row_names_of_r_get_a_column(tmp_path, text):
    rows = [("Fiat", 32.4, 4), ("Lotus", 30.4, 5)]
    named = [dict(zip(["Unnamed: 0", "mpg", "gear"], row, strict=True)) for row in rows]
    kept(write(tmp_path / "a.csv", text), named)


@pytest.mark.parametrize("rows", ["1,2,5\n2,7,25\n", '"1",2,\n"2",7,\n'])
def test_another_cell_too_many_is_no_row_name(tmp_path, rows):
    (error,) = refusal(write(tmp_path / "a.csv", '"id","price"\n' + rows), **SKIP)
    assert error.fix.count("--skip-rows") == error.fix.count("--skip-rows 1 --header") > 0


@pytest.mark.parametrize(
    "rows",
    [
        [("rare", "You have won a prize today"), ("usual", "See you at the station later")],
        [("Go.", "Va !"), ("Run!", "Cours !")],
        [("i love this film", "good"), ("not my cup of tea", "bad")],
        [("cats/a.png", "cat"), ("dogs/b.png", "dog")],
        [("cat", 7), ("dog", 12)],
        [("img_1.png", "cat"), ("img_22.png", "dog")],
        [("good", "yes"), *[("bad", "no"), ("fine", "yes")] * 2],
        [("甲", "今天的天气非常好我们一起去公园散步"), ("乙", "昨天的电影非常好看我们都很喜欢它")],
    ],
)
def test_a_first_row_of_data_never_becomes_the_header(tmp_path, rows):
    source = write(tmp_path / "a.tsv", "".join(f"{a}\t{b}\n" for a, b in rows))
    (error,) = refusal(source, **SKIP)
    assert "--header NAME,NAME" in error.fix and "--skip-rows 0" in error.fix
    scan(source, skip_rows=0)
    kept(source, [{"a": a, "b": b} for a, b in rows], header="a,b")


@pytest.mark.parametrize(
    "text",
    [
        "Time,What did you like the most?\n2024-01-02,The food was really very good.\n",
        "Do you like it?,Would you come back again?\nYes,No\n",
        "Customer review text,label\nIt was a very dull film.,bad\n",
        "country,2019,2020\nPeru,31.5,32.1\n",
        "label,1,2\n7,0,255\n",
    ],
)
def test_a_header_that_is_unlike_its_rows_needs_no_flag(tmp_path, text):
    header = text.partition("\n")[0].split(",")
    assert read_table(folder_of(convert(write(tmp_path / "a.csv", text)))).column_names == header
