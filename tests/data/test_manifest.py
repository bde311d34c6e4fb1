import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_onn.data.layouts import Hints, read_source
from keras_onn.data.records import Record
from tests.data.pictures import write_photos

CLEAN = "path,label,split,group\nin/a 1.jpg,007,train,g\nin/é.jpg,NA x,val,\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    names = ["in/a 1.jpg", "in/é.jpg", "a", "0.jpg"]
    return write_photos(tmp_path_factory.mktemp("manifests").resolve(), *names)


def read(folder, text, encoding="utf-8"):
    (folder / "m.csv").write_bytes(text.encode(encoding))
    return read_source(folder / "m.csv", Hints())


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        'Photos of 5" pots, by label\n\n' + CLEAN.replace("\n", ",,\n,,,\n\n"),
        CLEAN.replace("path,label,split,group", '"File Name", CLASS ,Subset,group_id'),
        CLEAN.replace("/", "\\").replace("val", "Validation"),
        CLEAN.replace("NA x", "NA\xa0x"),
        CLEAN.replace("label", "labels"),
        CLEAN.replace("group", "group,category"),
        CLEAN + CLEAN,
    ],
)
def test_every_way_of_saving_gives_the_same_records(text, folder):
    assert read(folder, text).records == [
        Record(str(folder / "in/a 1.jpg"), ("007",), "train", "g"),
        Record(str(folder / "in/é.jpg"), ("NA x",), "val"),
    ]


@given(
    st.lists(st.text("aé0,;|\"'=<", min_size=1, max_size=5), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([1, -1]),
)
def test_labels_survive_as_text(folder, labels, delimiter, quoting, order):
    rows = [("path", "label"), *((f"{i}.jpg", label) for i, label in enumerate(labels))]
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(row[::order] for row in rows)
    assert [r.labels for r in read(folder, file.getvalue()).records] == [(x,) for x in labels]


def test_several_labels_in_a_cell_or_on_several_rows(folder):
    records = read(folder, "file,labels\na,dog; cat\nb,\nc,x|y\nc,z\n").records
    assert [record.labels for record in records] == [("cat", "dog"), (), ("x", "y", "z")]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_get_advice(encoding, folder):
    with pytest.raises(ValueError, match=r'm\.csv .* "CSV UTF-8"'):
        read(folder, CLEAN, encoding)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        ("b.jpg,cat\n", "no header row .* --images"),
        ("path,label\nb.jpg,cat\n", "such as 'b.jpg', .* --images"),
        ("0.jpg,cat,7\n", "line 1: 3 cells, and no header row"),
        ("0.jpg 1 0 1\n", "line 1: '1 0 1' is not one label"),
        ("id,age,sick\n0,61,1\n", "any of 'age', 'sick'. Name one with --label-column"),
        ("left,right,label\n0,0,x\n", "any of 'left', 'right'. Name one with --path-column"),
        ("file,image,label\n", "line 1: 'file', 'image' could each be the path"),
        ("path,label,labels\n", "could each be the label"),
        ("title\npath,label\n\na,salt, coarse\n", "line 4: 3 cells under 2 headers"),
        ("path;labels\na;cat;dog\n", "3 cells under 2 headers"),
        ('path,labels\na,"cat, dog"\n', "contain a comma"),
        ("path,label\na,\n", "line 2: the label is empty"),
        ("path,label,split\na,x,\n", "the split is empty"),
        ("path,label,split\na,x,1\n", "the split '1' is not"),
        ('path,label\na,"x\nb,y\n', "line 2: .* quotation mark"),
        ("path,label\na,x\n./a,y\n", "line 3: .* name the column `labels`"),
        ("path,label,split\na,x,train\na,x,test\n", "another split"),
        ("path,label\nC:\\photos\\a.jpg,x\n", "Windows drive"),
    ],
)
def test_an_ambiguous_file_gets_a_message_that_names_the_cause(text, message, folder):
    with pytest.raises(ValueError, match=rf"m\.csv.*{message}"):
        read(folder, text)
