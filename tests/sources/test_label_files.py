import numpy as np
import pytest
from sources.samples import facts, folder

import batchwell as bw
from batchwell.store.sources.list_file import read_list

PATHS = ["b/my é.jpg", "a.jpg"]


@pytest.fixture
def read(tmp_path):
    root = folder(tmp_path / "images", *PATHS)

    def read(text, name="labels.csv", **options):
        data = text if isinstance(text, bytes) else text.replace("ROOT", str(root)).encode()
        (tmp_path / name).write_bytes(data)
        return facts(bw.source(root, labels=tmp_path / name, **options))

    return read


@pytest.mark.parametrize("name", ["labels.csv", "labels.txt"])
@pytest.mark.parametrize(
    "text",
    [
        "path,label\nb/my é.jpg,dog\na.jpg,cat\n",
        "\ufeffpath,label\r\nb/my é.jpg,dog\r\na.jpg,cat",
        "path,label\rb/my é.jpg,dog\ra.jpg,cat\r",
        "path;label\nb/my é.jpg;dog\na.jpg;cat\n",
        "path\tlabel\nb/my é.jpg\tdog\na.jpg\tcat\n",
        "path|label\nb/my é.jpg|dog\na.jpg|cat\n",
        "\n\npath,label\n\nb/my é.jpg,dog\n,\n  \na.jpg,cat\n\n",
        "PATH , Label \n b/my é.jpg , dog \na.jpg,cat\n",
        '"path", "label"\n"b/my é.jpg", "dog" \n"a.jpg", "cat"\n',
        "Class Name,File_Name\ndog,b/my é.jpg\ncat,a.jpg\n",
        "filename,breed\nb/my é.jpg,dog\na.jpg,cat\n",
        "path,label,,\nb/my é.jpg,dog,,\na.jpg,cat,,\n",
        ",path,label\n,b/my é.jpg,dog\n,a.jpg,cat\n",
        "sep=;\nPets of 2024;\n;\npath;label\nb/my é.jpg;dog\na.jpg;cat\n",
        "path,label\nb/my é.jpg,dog\npath,label\na.jpg,cat\n",
        "b/my é.jpg,dog\na.jpg,cat\n",
        "path,label\nb/my e\u0301.jpg,dog\na.jpg,cat\n",
        "dog;b/my é.jpg\ncat;a.jpg\n",
        "path,label\nb\\my é.jpg,dog\n./b/../a.jpg,cat\n",
        "path,label\nROOT/b/my é.jpg,dog\nROOT/a.jpg,cat\n",
    ],
)
def test_a_table_as_people_save_it_equals_a_clean_one(read, text, name):
    assert read(text, name) == {"path": PATHS, "label": [1, 0], "classes": ["cat", "dog"]}


@pytest.mark.parametrize(
    "text",
    [
        "b/my é.jpg 10\na.jpg 2\n",
        "\ufeffb/my é.jpg 10\r\na.jpg 2",
        "\n  b/my é.jpg   10  \n\n \na.jpg\t2\t\n\n",
        "b/my é.jpg\t10\na.jpg\t2\n",
        '# made by a script, today\n"b\\my é.jpg" 10\n./a.jpg 2.0\n',
        "b/my é.jpg 1.000000e+01\na.jpg 02\n",
        "b/my é.jpg, 10\na.jpg, 2\n",
    ],
)
def test_a_list_as_people_save_it_equals_a_clean_one(read, text):
    assert read(text, "train.txt") == {"path": PATHS, "label": [10, 2]}


def test_integer_labels_keep_their_values(read):
    assert read("path,label\na.jpg,10\nb.jpg,-1\nc.jpg,2.0\n")["label"] == [10, -1, 2]


def test_classes_number_names_and_name_numbers(read):
    classes = ["dog", "cat"]
    assert read("a.jpg,cat\nb.jpg,dog", classes=classes)["label"] == [1, 0]
    assert read("a.jpg 1", "list", classes=classes) == {
        "path": ["a.jpg"],
        "label": [1],
        "classes": classes,
    }
    assert read("a.jpg,1\nb.jpg,A", classes=["A", "7", "1"])["label"] == [2, 0]
    with pytest.raises(bw.DataError, match=r"line 2: 'cats' is not one of classes. Did you mean"):
        read("a.jpg,cat\nb.jpg,cats", classes=classes)
    with pytest.raises(bw.DataError, match=r"line 1: '2' is not one of classes. There are 2"):
        read("a.jpg,2", classes=classes)


def test_other_columns_are_kept(read):
    found = read(
        ",ID,File,Label,Score,Zip,Note,Split\n"
        '0,7,a.jpg,cat,0.5,01234,"big, ""old""\nand gray",train\n'
        "1,8,b.jpg,dog,2,99501,,val\n"
    )
    assert found == {
        "path": ["a.jpg", "b.jpg"],
        "label": [0, 1],
        "classes": ["cat", "dog"],
        "column_1": [0, 1],
        "id": [7, 8],
        "score": [0.5, 2.0],
        "zip": ["01234", "99501"],
        "note": ['big, "old"\nand gray', ""],
        "split": ["train", "val"],
    }


def test_accents_make_one_class_however_they_are_written(read):
    found = read("a.jpg,café\nb.jpg,cafe\u0301\n")
    assert (found["label"], found["classes"]) == ([0, 0], ["café"])
    assert read("a.jpg,café\n", classes=["bar", "cafe\u0301"])["label"] == [1]


@pytest.mark.parametrize(
    ("written", "values"),
    [
        (["0,5", "1,250"], [0.5, 1.25]),
        (["1,250", "2,500"], ["1,250", "2,500"]),
        (["1e-05", "-inf"], [1e-5, -np.inf]),
        (["3", ""], [3.0, np.nan]),
        (["3.5", "N/A"], [3.5, np.nan]),
        (["3.5", "#DIV/0!"], ["3.5", "#DIV/0!"]),
        (["12345678901234567", ""], ["12345678901234567", ""]),
    ],
)
def test_other_columns_are_numbers_only_where_that_is_certain(read, written, values):
    found = read("path;label;x\na.jpg;0;{}\nb.jpg;1;{}\n".format(*written))
    np.testing.assert_equal(found["x"], values)


def test_a_table_may_have_no_labels(read):
    assert read("path\na.jpg\n") == {"path": ["a.jpg"]}
    assert read("path,age\na.jpg,1.5\n") == {"path": ["a.jpg"], "age": [1.5]}
    assert read("path,hat,tie\na.jpg,0,1\n") == {"path": ["a.jpg"], "hat": [0], "tie": [1]}


def test_split_folders_give_a_split_column(read):
    assert read("train/a.jpg 0\nval/b.jpg 1\n", "all.txt")["split"] == ["train", "val"]


def test_a_repeated_row_is_kept(read):
    assert read("a.jpg,3\na.jpg,3\n") == {"path": ["a.jpg", "a.jpg"], "label": [3, 3]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no column of image files"),
        ("path,label\n", "lists no images"),
        ("path label\na.jpg 0\n", "commas, semicolons or tabs"),
        ("path,label\né.jpg,0\n".encode("cp1252"), "not UTF-8"),
        ("path,label\na.jpg,0\n".encode("utf-16"), "not UTF-8"),
        ("path,label\na.jpg,0\n".encode("utf-16-le"), "not UTF-8"),
        ("a.jpg,cat,0.5\n", "line 1: No header"),
        ("Bild,Art\na.jpg,cat\n", "line 2: No header"),
        ("path,label\n\na.jpg,\n", "line 3: There is no label"),
        ("path,label\na.jpg,cat\n,dog\n", "line 3: There is no path"),
        ("path,label\na.jpg,cat,big\n", "line 2: The row has 3 values"),
        ('path,label\na.jpg,"cat\nb.jpg,dog\n', "line 2: Check the quotes"),
        ("path,label\na.jpg,1\nb.jpg,N/A\n", "line 3: The label 'N/A' is not a whole number"),
        ("path,label\na.jpg,0.5\n", "line 2: The label '0.5' is not a whole number"),
        ("path;label\na.jpg;1.000\n", "line 2: The label '1.000' is not a whole number"),
        ("path,label\na.jpg,cat\n./a.jpg,dog\n", "line 3: .* 'dog' here, and 'cat' on line 2"),
        ("path,label\na.jpg,cat\nb.jpg,Cat.\n", "line 3: The label 'Cat.' looks like 'cat'"),
        ("path,breed\na.jpg,1\nb.jpg,\n", "line 3: There is no label"),
        ("path,class,category\na.jpg,1,2\n", "the label could be 'class' or 'category'"),
        ("file,image,label\na.jpg,b.jpg,2\n", "the path could be 'file' or 'image'"),
        ("path,label,Label\na.jpg,1,2\n", "line 1: Two columns are headed 'label'"),
        ("path,image,label\na.jpg,1,2\n", "line 1: Rename the column 'image'"),
    ],
)
def test_an_ambiguous_table_gets_its_cause(read, text, cause):
    with pytest.raises(bw.DataError, match=rf"labels\.csv.*{cause}"):
        read(text)


@pytest.mark.parametrize("line", ["b.jpg", "b.jpg cat", "b.jpg 1.5", "7"])
def test_a_bad_list_line_is_named_by_number(read, line):
    with pytest.raises(bw.DataError, match=rf"list\.txt, line 3: .* not '{line}'"):
        read(f"a.jpg 0\n\n{line}\n", "list.txt")


@pytest.mark.parametrize(
    "path", ["../x.jpg", "b/../../x.jpg", "..\\x.jpg", "ROOT/../x.jpg", "ROOT2/x.jpg", "C:\\x.jpg"]
)
@pytest.mark.parametrize(("name", "separator"), [("labels.csv", ","), ("list.txt", " ")])
def test_no_path_reaches_outside_the_folder(read, path, name, separator):
    with pytest.raises(bw.DataError, match=r"line 1: .*x\.jpg is outside"):
        read(f"{path}{separator}0\n", name)


def test_the_label_file_may_lie_in_the_folder(tmp_path):
    (folder(tmp_path, "a.jpg", "unlisted.jpg") / "pets.csv").write_text("a.jpg,4\n")
    assert facts(bw.source(tmp_path, labels="pets.csv")) == {"path": ["a.jpg"], "label": [4]}
    with pytest.raises(bw.NotFoundError, match=r"no label file at gone\.csv"):
        bw.source(tmp_path, labels="gone.csv")


def test_a_list_read_alone_keeps_its_order_and_repeats(tmp_path):
    (folder(tmp_path, "a.jpg", "z.jpg") / "list").write_text("z.jpg 1\na.jpg 0\nz.jpg 2\n")
    view = bw.View(read_list(tmp_path / "list", tmp_path).source())
    assert facts(view) == {"path": ["z.jpg", "a.jpg", "z.jpg"], "label": [1, 0, 2]}
    assert view["image"].raw(2) == (tmp_path / "z.jpg").read_bytes()


@pytest.mark.parametrize("labels", [("1", "0"), ("dog", "cat")])
def test_classes_read_from_a_file_lose_its_byte_order_mark(read, labels):
    names = "cat\r\ndog\r\n".encode("utf-8-sig").decode().splitlines()
    found = read("b/my é.jpg,{}\na.jpg,{}\n".format(*labels), classes=names)
    assert (found["classes"], found["label"]) == (["cat", "dog"], [1, 0])
