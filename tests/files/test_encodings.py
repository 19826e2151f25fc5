import pytest

from saferl_dual.files.tables.reading import read_table


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["€", "½", "\u200b語", "° 1"])
def test_unicode_is_read_as_it_was_saved_however_unlike_prose(tmp_path, name, encoding):
    path = tmp_path / "rows.csv"
    path.write_text(f"{name},x\n" + "1,2\n" * 400, encoding=encoding)
    assert read_table(path).names == [name, "x"]


@pytest.mark.parametrize("first_row", [b"1,K\xf6ln\n", "1,Köln\n".encode()], ids=["windows-1252", "mixed"])
def test_the_user_is_told_when_a_file_is_read_as_windows_1252(tmp_path, first_row):
    path = tmp_path / "rows.csv"
    path.write_bytes(b"a,b\n" + first_row + b"2,K\xf6ln\n")
    with pytest.warns(UserWarning, match="read as Windows-1252"):
        table = read_table(path)
    assert list(table.rows())[-1] == ("2", "Köln")


@pytest.mark.filterwarnings("error")
def test_a_named_encoding_gives_no_warning(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_bytes(b"a,b\n1,K\xf6ln\n")
    assert list(read_table(path, encoding="cp1252").rows()) == [("1", "Köln")]
