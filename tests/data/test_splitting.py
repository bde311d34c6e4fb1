from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from keras_onn.data.records import Record
from keras_onn.data.splitting import hold_out


def photos(**sizes):
    names = [(label, f"{label}{i}") for label, size in sizes.items() for i in range(size)]
    return [Record(name, (label,), "train", digest=name) for label, name in names]


def held_out(records, seed=0):
    return {record.path for record in hold_out(records, seed) if record.split == "val"}


def test_a_fifth_of_each_class_is_held_out_by_seed():
    records = photos(a=100, b=10, c=2, d=1)
    assert Counter(path[0] for path in held_out(records)) == {"a": 20, "b": 2, "c": 1}
    assert held_out(records) == held_out(records[::-1]) != held_out(records, seed=1)


@given(st.integers(2, 60), st.integers(0, 99))
def test_a_new_file_moves_at_most_one_other(size, seed):
    before, after = (held_out(photos(a=n, b=20), seed) for n in (size, size + 1))
    assert len((before ^ after) - {f"a{size}"}) <= 1


@given(
    st.lists(
        st.tuples(
            st.sets(st.sampled_from("abc")), st.sampled_from([None, *"uvwxyz"]), st.integers(0, 40)
        ),
        min_size=1,
        max_size=40,
    )
)
def test_groups_and_copies_stay_together_and_every_class_stays_in_train(rows):
    records = [Record("", tuple(sorted(c)), "train", group, str(d)) for c, group, d in rows]
    divided = hold_out(records, 0)
    train, val = ([r for r in divided if r.split == split] for split in ("train", "val"))
    assert not {r.digest for r in train} & {r.digest for r in val}
    assert {r.group for r in train} & {r.group for r in val} <= {None}
    assert {c for r in train for c in r.labels} == {c for r in records for c in r.labels}
