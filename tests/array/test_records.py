import dataclasses
import pickle

import numpy as np
import pytest

import mpishard as ms


def test_metadata_is_plain_immutable_data():
    metadata = ms.ShardMetadata([np.int64(5), 0], (5, 3), 1, "cuda:1")
    assert metadata == ms.ShardMetadata((5, 0), [5, 3], 1, "cuda:1") == pickle.loads(pickle.dumps(metadata))
    assert len({metadata, dataclasses.replace(metadata, rank=1)}) == 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        metadata.rank = 2


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (((0,), (1, 2), 0, "cpu"), ValueError, r"\(0,\) and shard_sizes \(1, 2\)"),
        (((-1,), (1,), 0, "cpu"), ValueError, "shard_offsets cannot be negative"),
        (((0,), (-2,), 0, "cpu"), ValueError, "shard_sizes cannot be negative"),
        (((0,), (1,), -1, "cpu"), ValueError, "rank cannot be negative"),
        (((0,), (1,), 0, "gpu"), ValueError, "not 'gpu'"),
        (((0,), (1,), 0, "cuda"), ValueError, "cuda:N"),
        (((0.5,), (1,), 0, "cpu"), TypeError, "integer"),
        ((0, (1,), 0, "cpu"), TypeError, "sequence of integers"),
    ],
)
def test_metadata_validates_itself(arguments, error, words):
    with pytest.raises(error, match=words):
        ms.ShardMetadata(*arguments)


def test_a_shard_must_match_its_metadata():
    with pytest.raises(ValueError, match=r"shape \(2, 3\), but its metadata says \(3, 2\)"):
        ms.LocalShard(np.ones((2, 3)), ms.ShardMetadata((0, 0), (3, 2), 0, "cpu"))
    with pytest.raises(ValueError, match="device 'cpu', but its metadata says 'cuda:0'"):
        ms.LocalShard(np.ones(2), ms.ShardMetadata((0,), (2,), 0, "cuda:0"))
    with pytest.raises(TypeError, match="not list"):
        ms.LocalShard.from_array_and_offsets([1, 2], (0,), 0)


def test_metadata_is_derived_from_an_array():
    array = np.ones((2, 3))
    shard = ms.LocalShard.from_array_and_offsets(array, (4, 0), 2)
    assert shard.array is array
    assert shard.metadata == ms.ShardMetadata((4, 0), (2, 3), 2, "cpu")
