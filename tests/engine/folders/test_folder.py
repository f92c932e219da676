"""A folder as Spark or Hive writes it, against the same rows as one uploaded file."""

import os
import pickle
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

from service.engine.files.reading import Limits, read_table
from service.engine.folders import locations
from service.engine.folders.folder import open_folder
from service.engine.folders.locations import checked
from service.engine.folders.output import Output
from service.errors import WhytreeError


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def whole(path, **options):
    folder = open_folder(str(path), **options)
    return folder.read(folder.names, 0, folder.height)


def refusal(function, *arguments, **options):
    with pytest.raises(WhytreeError) as raised:
        function(*arguments, **options)
    return raised.value


def test_types_are_read_as_in_an_uploaded_file(tmp_path):
    table = pa.table(
        {
            "money": pa.array([Decimal("0.10"), None, Decimal("1234567.89")], pa.decimal128(12, 2)),
            "count": pa.array([1, 2, None], pa.decimal128(38, 0)),
            "hash": pa.array([2**64 - 1, 5, None], pa.uint64()),
            "single": pa.array([0.2, None, 1e-3], pa.float32()),
            "day": [date(2024, 2, 29), None, date(1, 1, 1)],
            "time": [datetime(9999, 12, 31, 23, tzinfo=UTC), None, datetime(2024, 1, 5, 1, tzinfo=UTC)],
            "bytes": ["北京".encode(), None, b"a"],
            " ^a$ ": pa.array(["x", "y", "x"]).dictionary_encode(),
            "*": pa.array([None] * 3, pa.null()),
        }
    )
    (tmp_path / "parts").mkdir()
    for path, rows in {"one": table, "parts/000000_0": table[:1], "parts/000001_0": table[1:]}.items():
        pq.write_table(rows, tmp_path / path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert_frame_equal(whole(tmp_path / "parts"), read_table(tmp_path / "one")[0], check_exact=True)
    assert_frame_equal(whole(tmp_path / "one"), whole(tmp_path / "parts"))


def test_partitions_are_columns_and_files_come_in_natural_order(tmp_path):
    table = pa.table(
        {
            "x": range(5),
            "month": [2, 2, 10, 10, None],
            "city": ["a/b=c", "北京 100%", "007", "a+b", None],
            "day": [date(2024, 1, 1 + day) for day in range(5)],
        }
    )
    ds.write_dataset(
        table, tmp_path, format="parquet", partitioning=["month", "city", "day"], partitioning_flavor="hive"
    )
    assert_frame_equal(whole(tmp_path), pl.from_arrow(table))


def test_what_is_not_data_is_skipped(tmp_path):
    for name in "_temporary/0/part-0", ".hive-staging/part-0", "_metadata", "part-3._COPYING_":
        write(tmp_path / name, x=[-1])
    for name in "_SUCCESS", ".part-2.crc", "part-2.crc":
        (tmp_path / name).write_text("no table")
    (tmp_path / "part-0").touch()
    write(tmp_path / "part-1", x=pa.array([], pa.string()))
    write(tmp_path / "part-10", x=[10])
    write(tmp_path / "part-2", x=[2])
    assert whole(tmp_path)["x"].to_list() == [2, 10]
    (tmp_path / "notes.txt").write_text("no table")
    assert "'notes.txt'" in refusal(whole, tmp_path).detail
    (tmp_path / "_delta_log").mkdir()
    assert "Delta Lake" in refusal(whole, tmp_path).detail
    assert refusal(whole, tmp_path / "absent").code == refusal(whole, tmp_path / "part-1").code == "no_rows"


def test_schemas_are_joined_where_that_is_safe(tmp_path):
    write(tmp_path / "1", a=pa.array([1], pa.int8()), b=[None], tags=[[{"deep": [1]}]])
    write(tmp_path / "2", c=["new"], b=[True], a=[0.5])
    folder = open_folder(str(tmp_path))
    assert folder.sample(10).to_dicts() == [{"a": 1, "b": None, "c": None}, {"a": 0.5, "b": True, "c": "new"}]
    assert folder.read(["c"], 0, 1).to_dicts() == [{"c": None}]
    assert ("partial_column", "c") in [(own.code, own.feature) for own in folder.notices]
    assert refusal(whole, tmp_path).where["field"] == "tags"
    assert refusal(whole, tmp_path, limits=Limits(max_columns=3)).code == "too_many_columns"
    write(tmp_path / "3", a=["1"])
    assert refusal(whole, tmp_path).detail.startswith("`a` is Int64 in '1', but ")


def test_any_run_of_rows_is_read_from_any_split(tmp_path, monkeypatch):
    monkeypatch.setattr("service.engine.folders.folder._MOST_ROWS", 70)
    random = np.random.default_rng(0)
    for at, rows in enumerate(np.split(np.arange(1000), np.sort(random.integers(1000, size=12)))):
        pl.DataFrame({"row": rows}).write_parquet(tmp_path / f"{at}.parquet", row_group_size=17)
    folder = pickle.loads(pickle.dumps(open_folder(str(tmp_path))))
    for start, stop in np.sort(random.integers(1001, size=(10, 2))).tolist():
        batches = [batch["row"].to_list() for batch in folder.batches(["row"], start, stop)]
        assert [row for own in batches for row in own] == list(range(start, stop))
        assert all(len(own) <= 70 for own in batches)
    sample = folder.sample(100)["row"]
    assert sample.n_unique() == 100 and set(sample // 100) == set(range(10))


@pytest.mark.parametrize("change", ["added", "removed", "rewritten", "renamed"])
def test_a_change_is_refused_at_the_start_and_when_the_file_is_read(tmp_path, change):
    write(tmp_path / "1", x=[1])
    write(tmp_path / "2", x=[2])
    os.utime(tmp_path / "2", (0, 0))
    folder = open_folder(str(tmp_path))
    (tmp_path / "_SUCCESS").touch()
    assert open_folder(str(tmp_path), identity=folder.identity).height == 2
    if change in ("added", "rewritten"):
        write(tmp_path / ("3" if change == "added" else "2"), x=[3])
    else:
        (tmp_path / "2").rename(tmp_path / (".2" if change == "removed" else "4"))
    assert refusal(open_folder, str(tmp_path), identity=folder.identity).code == "folder_changed"
    if change != "added":
        assert refusal(folder.read, ["x"], 0, 2).code == "folder_changed"


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("s3a://lake/risk/./loans/", "s3://lake/risk/loans"),
        ("s3://lake/risk/a=1%2F2", "s3://lake/risk/a=1%2F2"),
        ("file:///srv/lake/x/../loans", "/srv/lake/loans"),
        ("/srv/lake", "/srv/lake"),
        ("/srv/lake2", "outside_roots"),
        ("/srv/lake/../secrets", "outside_roots"),
        ("s3://lake/risky", "outside_roots"),
        ("s3://lake/risk/../pay", "outside_roots"),
        ("s3://lake2/../lake/risk", "outside_roots"),
        ("gs://lake/risk", "outside_roots"),
        ("s3://lake/risk/%2e%2e/pay", "invalid_location"),
        ("simplecache::s3://lake/risk", "invalid_location"),
        ("s3://lake/risk/a::/etc", "invalid_location"),
        ("s3://key:hunter2@lake/risk", "invalid_location"),
        ("s3://key:hunter2/x@lake/risk", "invalid_location"),
        ("s3://lake/risk?token=hunter2", "invalid_location"),
        ("/srv/lake/*", "invalid_location"),
        ("/srv/lake/a\0", "invalid_location"),
        ("srv/lake", "invalid_location"),
        ("s3:///lake/risk", "invalid_location"),
        ("", "invalid_location"),
    ],
)
def test_a_location_must_be_under_a_root(location, expected):
    roots = ["/srv/lake/", "s3://lake/risk"]
    if "/" in expected:
        assert checked(location, roots) == expected
        assert refusal(checked, location, []).code == "outside_roots"
    else:
        error = refusal(checked, location, roots, "output")
        assert (error.code, error.where) == (expected, {"field": "output"}) and "hunter2" not in error.detail


def test_links_are_followed_only_within_the_roots(tmp_path):
    loans, roots = tmp_path / "lake/loans", [str(tmp_path / "lake")]
    write(loans / "1", x=[1])
    write(tmp_path / "lake/more/1", x=[2])
    write(tmp_path / "private/1", x=[3])
    (loans / "2").symlink_to(tmp_path / "lake/more")
    assert whole(loans, roots=roots)["x"].to_list() == [1, 2]
    for target, code in [("private", "outside_roots"), ("private/1", "outside_roots")] + [
        (f"lake/{inner}", "invalid_location") for inner in ("loans", "loans/1", "absent")
    ]:
        (loans / "3").symlink_to(tmp_path / target)
        assert refusal(whole, loans, roots=roots).code == code
        (loans / "3").unlink()
    (tmp_path / "lake/out").symlink_to(tmp_path / "private")
    assert refusal(checked, str(tmp_path / "lake/out/new"), roots).code == "outside_roots"


def test_an_output_appears_whole_and_only_its_writer_removes_it(tmp_path):
    ours, theirs = (Output(str(tmp_path / "scores"), token) for token in "ab")
    for output in ours, theirs:
        output.start()
        for first in 10, 2:
            output.write(first, pl.DataFrame({"row": [first]}))
    assert not (tmp_path / "scores").exists()
    ours.publish()
    assert refusal(theirs.publish).code == "output_exists"
    theirs.discard()
    assert refusal(theirs.write, 0, pl.DataFrame({"row": [0]})).code == "location_unavailable"
    assert whole(tmp_path / "scores")["row"].to_list() == [2, 10] and (tmp_path / "scores/_SUCCESS").exists()
    ours.discard()
    ours.discard()
    assert list(tmp_path.iterdir()) == []


def test_without_the_extra_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(locations, "find_spec", lambda name: None)
    assert "its extra `dask`" in refusal(whole, tmp_path).detail


@pytest.mark.parametrize("name", ["city=%B1%B1", "city=\udcb1\udcb1"])
def test_a_partition_that_is_not_named_in_utf_8_is_refused(name, tmp_path):
    (tmp_path / name).mkdir()
    with (tmp_path / name / "part.parquet").open("wb") as file:
        pl.DataFrame({"x": [1]}).write_parquet(file)
    assert "not in UTF-8" in refusal(open_folder, str(tmp_path)).detail


def test_a_name_that_no_disk_can_hold_is_the_callers_fault(tmp_path):
    assert refusal(open_folder, str(tmp_path / ("贷" * 90))).code == "invalid_location"
