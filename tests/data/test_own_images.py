from collections import Counter

import pytest

from fewshot_cert.data.catalogue import folder_source, open_own
from fewshot_cert.data.layouts.tables import read_class_list, read_split_table
from tests import copies
from tests.copies import sample, write

ITEMS = sample("cifar_fs")
DECLARED = {label: split for split, label, _ in ITEMS}


def opened(folder, ways=2, **options):
    source = folder_source(folder)
    return open_own("folder", source, image_size=16, channels=3, ways=ways, **options)


def with_lists(folder, items):
    copies.class_folders(folder, items)
    for split in set(DECLARED.values()):
        write(folder / f"{split}.txt", "\r\n".join(c for c in DECLARED if DECLARED[c] == split))


@pytest.mark.parametrize("writer", [copies.split_folders, copies.tables, with_lists])
def test_a_users_own_split_is_kept(tmp_path, writer):
    writer(tmp_path, ITEMS)
    assert opened(tmp_path).assignment == DECLARED


def test_without_a_split_classes_are_shared_out_by_name_alone(tmp_path):
    copies.class_folders(tmp_path / "a", ITEMS)
    copies.class_folders(tmp_path / "b", [(s, label, ~pixels) for s, label, pixels in ITEMS])
    assignment = opened(tmp_path / "a").assignment
    assert Counter(assignment.values()) == {"train": 5, "val": 2, "test": 2}
    assert opened(tmp_path / "b").assignment == assignment


def test_missing_validation_classes_come_from_the_training_ones(tmp_path):
    copies.split_folders(tmp_path, [(s.replace("val", "train"), c, p) for s, c, p in ITEMS])
    dataset = opened(tmp_path)
    assert [len(split.classes) for split in dataset.splits.values()] == [4, 2, 3]
    assert {DECLARED[label] for label in dataset.splits["test"].classes} == {"test"}


def test_classes_added_after_training_never_move_a_trained_class_to_the_test_split(tmp_path):
    copies.class_folders(tmp_path, ITEMS)
    recorded = opened(tmp_path).assignment
    copies.class_folders(tmp_path, [(s, f"new {label}", p) for s, label, p in ITEMS])
    later = opened(tmp_path, trained_on=recorded).assignment
    assert later == recorded | {f"new {label}": "test" for label in DECLARED}


def test_hidden_and_system_files_are_skipped_and_other_files_named(tmp_path, caplog):
    copies.class_folders(tmp_path, ITEMS)
    junk = ".DS_Store worm/._1.png worm/Thumbs.db __MACOSX/worm/1.png worm/.cache/1.png .git/a.png"
    for name in junk.split():
        write(tmp_path / name, b"junk")
    (tmp_path / "worm" / "loop").symlink_to(tmp_path / "worm")
    assert (len(folder_source(tmp_path).pictures()), caplog.text) == (len(ITEMS), "")
    write(tmp_path / "worm" / "notes.txt", "x")
    write(tmp_path / "stray.JPG", "x")
    assert len(folder_source(tmp_path).pictures()) == len(ITEMS)
    assert "notes.txt" in caplog.text
    assert "stray.JPG" in caplog.text


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda folder: (folder / "otter2").mkdir(), "class 'otter2' has 0 images"),
        (lambda folder: write(folder / "worm" / "a.HEIC", b"x"), r"can't read .*a\.HEIC"),
        (lambda folder: write(folder / "test.txt", "7"), "class '7' is listed, but"),
    ],
)
def test_faults_in_a_folder_are_named(tmp_path, spoil, reason):
    copies.class_folders(tmp_path, ITEMS)
    spoil(tmp_path)
    with pytest.raises(ValueError, match=reason):
        opened(tmp_path)


def test_too_little_data_is_refused_with_the_numbers(tmp_path):
    with pytest.raises(ValueError, match="there is no folder"):
        opened(tmp_path / "absent")
    with pytest.raises(ValueError, match="has 0 classes"):
        opened(tmp_path)
    copies.class_folders(tmp_path, ITEMS)
    with pytest.raises(ValueError, match=r"there are 9 classes .* 5-way episodes need 15"):
        opened(tmp_path, ways=5)


def test_a_listed_image_that_is_missing_is_an_error(tmp_path):
    copies.tables(tmp_path, ITEMS)
    (tmp_path / "images" / "3.png").unlink()
    with pytest.raises(ValueError, match=r"lacks 1 of the images .*'3\.png'"):
        opened(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "filename,label\nx/a.png,café\nb.png,007",
        "filename;label;\r\nx\\a.png;café;\r\n;;\r\nb.png;007;\r\n",
        'sep=,\r"Label", "Filename"\r"café", "x/a.png"\r"007", "b.png"\r',
        "My split\n\n\tfilename \tlabel\n0\tx/a.png\tcafé \n1\tb.png\t007\n\n",
    ],
)
def test_tables_survive_spreadsheets(tmp_path, text, encoding):
    write(tmp_path / "t.csv", text.encode(encoding))
    assert read_split_table(tmp_path / "t.csv") == [("x/a.png", "café"), ("b.png", "007")]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("a.png,cat\n", "needs a header"),
        ("", "needs a header"),
        ("filename,label\na.png,cat\nb.png\n", "line 3"),
        ("filename,label\na.png,cat, black\n", "line 2"),
        ('filename,label\na.png,"cat\nb.png,dog\n', "line 3"),
    ],
)
def test_ambiguous_tables_are_refused(tmp_path, text, reason):
    write(tmp_path / "t.csv", text)
    with pytest.raises(ValueError, match=reason):
        read_split_table(tmp_path / "t.csv")


def test_class_lists_survive_spreadsheets_and_macos(tmp_path):
    write(tmp_path / "t.txt", '"cafe\u0301";\r\n\r\nsea otter ,\r\n"a, b"\t\r\n'.encode("utf-16"))
    assert read_class_list(tmp_path / "t.txt") == ["café", "sea otter", "a, b"]
