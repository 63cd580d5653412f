"""One case for each kind of fault that a checksum cannot find."""

import pytest
from fuzz.forgery import Forgery
from fuzz.targets.checkpoints import sample

import batchwell as bw


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"packs"', b'"other"'),
        (b'"data/', b'"../../'),
        (b"[3,4]", b"[-3,-4]"),
        (b"[0,2]", b"[0,4611686018427387904]"),
        (b"[[0,0,48,", b"[[0,-1,48,"),
        (b"[[0,0,48,", b"[[0,4096,48,"),  # Past the end of its pack.
        (b'{"tensor":1}', b'{"tensor":-1}'),
        (b'"fc.bias"', b'{"tensor":1}'),  # As a key.
        (b'"Counter"', b'"defaultdict"'),
        (b'["mean","count"]', b'["mean"]'),
        (b'{"frozenset":[2]}', b"[2]"),  # In a set.
        (b'"dtype":"int16"', b'"dtype":"O"'),
        (b'"0x4', b'"0y4'),
        pytest.param(b"null", b"[" * 101 + b"]" * 101, id="deep"),
        pytest.param(b"null", b"[" * 100_000 + b"]" * 100_000, id="deeper"),
    ],
)
def test_a_false_manifest_is_damage_that_a_new_save_outlives(old, new):
    forgery = Forgery(sample())
    with forgery.entry(1) as [entry]:
        span = entry["root"]["manifest"]
        forgery.replace(span, forgery.read(span).replace(old, new))
    run = bw.Checkpoints(forgery.storage)
    with pytest.raises(bw.CorruptDataError, match=r"Version 1: .* is malformed"):
        run.load()
    assert [damage.version for damage in run.verify()] == [1]
    assert run.load(run.save({"step": 2})) == {"step": 2}
