import gzip
import io

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file

from service.engine.files import libsvm
from service.engine.files.reading import ReadOptions, read_table
from service.errors import Invalid


def test_a_file_from_scikit_learn_is_read_whole(monkeypatch):
    monkeypatch.setattr(libsvm, "_BLOCK_BYTES", 500)
    matrix = sp.csr_array(sp.random(200, 50, 0.05, random_state=0).toarray().round(6))
    dump_svmlight_file(matrix, y := np.arange(200) / 4, file := io.BytesIO(), comment="made, for a test")
    frame, reading = read_table(gzip.compress(file.getvalue()))
    assert (reading.format, frame.columns, frame["label"].to_list()) == (
        "libsvm",
        ["label", "items"],
        list(y),
    )
    assert frame["items"].to_list() == [{at: n for at, n in enumerate(row) if n} for row in matrix.toarray()]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_spacing_comments_and_queries(end):
    lines = ["\ufeff-1", "", "+1 qid:4\t9:1e-2   3:2 # a: note, 备注", " 1 qid:5 ", ""]
    frame, _ = read_table(end.join(lines).encode())
    assert frame.rows() == [(-1, None, {}), (1, 4, {9: 0.01, 3: 2}), (1, 5, {})]
    assert frame.columns == ["label", "query_id", "items"] and frame["label"].dtype.is_integer()


@pytest.mark.parametrize(
    "line",
    ["1,2 3:1", "3:1 4:1", "nan 3:1", "1 3", "1 a:1", "1 -3:1", "1 3:", "1 3:inf", "1 3:1,5", "1 3:1 3:2"],
)
def test_a_bad_line_is_named(line, monkeypatch):
    monkeypatch.setattr(libsvm, "_BLOCK_BYTES", 30)
    with pytest.raises(Invalid) as caught:
        read_table(("0 1:1 2:1\r\n\r\n" * 4 + line + "\r\n0 1:1").encode())
    assert (caught.value.code, caught.value.where) == ("invalid_libsvm", {"line": 9})


def test_an_option_settles_what_the_content_does_not():
    assert read_table(b"1 12:30\n2 14:00\n", ReadOptions(header_line=0, delimiter=" "))[0].width == 2
    assert read_table(b"1\n0\n", ReadOptions(format="libsvm"))[0].rows() == [(1, {}), (0, {})]
    with pytest.raises(Invalid, match="no rows"):
        read_table(b"# nothing\n", ReadOptions(format="libsvm"))
