import numpy as np
import pytest

from axonc.compiler.diagnostics import InputError
from axonc.frontends.arrays import load_array


def table(folder, text, key=None):
    (folder / "w.csv").write_bytes(text.encode())
    return load_array(folder / "w.csv", key)


@pytest.mark.parametrize(
    "text",
    [
        "0.5,1\n2,-3\n",
        "\ufeffa,b\r\n0.5,1\r\n2,-3",
        "a;b\n\n0.5;1\n;\n2;-3\n\n",
        "sep=;\n0,5;1\n2;−3\n",
        '"a, first","b"\n"0.5", "1"\n"2", "-3"\n',
        "0.5\t1\n2\t-3\n",
        "# from savetxt\n5e-01 1e+00\n2e+00 -3e+00\n",
        "0.5,1,\n2,-3,\n",
        ",a,b\n0,0.5,1\n1,2,-3\n",
        ",0,1\n0,0.5,1\n1,2,-3\n",
        '"","V1","V2"\n"first",0.5,1\n"second",2,-3\n',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert table(tmp_path, text).tolist() == [[0.5, 1], [2, -3]]


def test_a_column_by_name_is_flat_and_whole_numbers_are_integers(tmp_path):
    column = table(tmp_path, "pre,note\n4,ok\n5,ok\n", "pre")
    assert (column.tolist(), column.dtype) == ([4, 5], np.int64)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2\n\n3\n4,5\n", "row 3 .* has 1 values, and row 1 has 2"),
        ("w\n1\n#DIV/0!\n", "row 3 .* not a number"),
        ("#N/A\n1\n", "row 1 .* not a number"),
        ("1,2\n3,nan\n", r"nan at index \[1, 1\]"),
        (",0,1\n5,0,1\n", "row 1 .* not a number"),
        ("a,b\n", "no rows"),
        ("\n", "no rows"),
    ],
)
def test_a_bad_table_names_the_row(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        table(tmp_path, text)


def test_an_archive_of_one_array_needs_no_key(tmp_path):
    np.savez_compressed(tmp_path / "one.npz", only=[1, 2])
    assert load_array(tmp_path / "one.npz").tolist() == [1, 2]


def test_a_header_of_column_numbers_is_never_taken_for_data(tmp_path):
    (tmp_path / "frame.csv").write_text("0,1,2\n5,0,0\n0,7,0\n")
    with pytest.raises(InputError, match="header=False"):
        load_array(tmp_path / "frame.csv")
    (tmp_path / "named.csv").write_text("a,b,c\n0,1,2\n5,0,0\n0,7,0\n")
    assert load_array(tmp_path / "named.csv").tolist() == [[0, 1, 2], [5, 0, 0], [0, 7, 0]]


@pytest.mark.parametrize("text", ["0,1\n0,0\n0,0\n0,0\n", "0;1\n1;0\n1;1\n", "0\n1.0\n0.0\n"])
def test_a_narrow_header_of_column_numbers_is_refused_too(tmp_path, text):
    with pytest.raises(InputError, match="header=False"):
        table(tmp_path, text)


@pytest.mark.parametrize(("text", "row"), [("1,0\n,\n,\n0,1\n", 2), (";\n1;0\n", 1), ("a\tb\n\t\n1\t0\n", 2)])
def test_a_step_of_empty_cells_is_never_dropped(tmp_path, text, row):
    (tmp_path / "x.csv").write_text(text)
    with pytest.raises(InputError, match=f"row {row} .* only empty cells"):
        load_array(tmp_path / "x.csv", rows_are_steps=True)


def test_blank_lines_and_empty_cells_around_the_steps_are_skipped(tmp_path):
    (tmp_path / "x.csv").write_text(",\na,b\n1,0\n\n0,1\n,\n")
    assert load_array(tmp_path / "x.csv", rows_are_steps=True).tolist() == [[1, 0], [0, 1]]
