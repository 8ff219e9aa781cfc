"""How messages through pinned memory are put into rounds, on more ranks than a test can start."""

from types import SimpleNamespace

import numpy as np
import pytest

from mpishard._engine.rounds import _staged_rounds

LIMIT = 32 << 20


def rounds_of(rank, size, messages):
    """`messages` lists (source, destination, bytes)."""

    def parcel(peer, nbytes):
        return peer, np.broadcast_to(np.uint8(0), nbytes), True

    sends = [parcel(to, nbytes) for source, to, nbytes in messages if source == rank]
    receives = [parcel(source, nbytes) for source, to, nbytes in messages if to == rank]
    return _staged_rounds(SimpleNamespace(rank=rank, size=size), sends, receives, LIMIT)


@pytest.mark.parametrize(("distances", "count"), [((1, -1), 1), ((1, -1, 8, -8, 64, -64), 2)])
def test_rounds_follow_the_peers_and_not_the_ranks(distances, count):
    faces = [(rank, (rank + distance) % 512, 8 << 20) for rank in range(512) for distance in distances]
    assert len(rounds_of(100, 512, faces)) == count


@pytest.mark.parametrize("seed", range(20))
def test_any_pattern_arrives_in_order_within_the_limit(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(2, 9))
    messages = [(*rng.choice(size, 2, False).tolist(), int(rng.choice([0, 1, 5, 20, 70])) << 20) for _ in range(40)]
    waiting = {rank: rounds_of(rank, size, messages) for rank in range(size)}
    assert all(
        sum(view.nbytes for _, view, _ in side) <= LIMIT for mine in waiting.values() for r in mine for side in r
    )
    arrived = 0
    while any(waiting.values()):
        # A message moves only while both ends are in the rounds that post it, as with no buffering in MPI.
        before = arrived
        for rank, mine in waiting.items():
            for message in list(mine[0][0]) if mine else []:
                peer, view, _ = message
                posted = waiting[peer][0][1] if waiting[peer] else []
                if places := [place for place, (source, *_) in enumerate(posted) if source == rank]:
                    assert posted.pop(places[0])[1].nbytes == view.nbytes
                    mine[0][0][:] = [other for other in mine[0][0] if other is not message]
                    arrived += view.nbytes
        assert arrived > before, "deadlock"
        waiting = {rank: mine[1:] if mine and not any(mine[0]) else mine for rank, mine in waiting.items()}
    assert arrived == sum(nbytes for *_, nbytes in messages)
