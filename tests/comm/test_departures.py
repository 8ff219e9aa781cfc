"""The exit protocol on thousands of imagined ranks. Marked mpi only because importing it starts MPI."""

from collections import deque
from types import SimpleNamespace

import pytest

pytestmark = pytest.mark.mpi


class Post:
    """Every rank's inbox, and a stand-in for each rank's communicator."""

    def __init__(self, size):
        self.inboxes, self.sent = [deque() for _ in range(size)], 0

    def comm(self, rank):
        def isend(message, peer, tag):
            self.sent += 1
            self.inboxes[peer].append((rank, message))
            return SimpleNamespace(Test=lambda: True)

        def improbe(tag, status):
            if not self.inboxes[rank]:
                return None
            status.source, message = self.inboxes[rank].popleft()
            return SimpleNamespace(recv=lambda: message)

        return SimpleNamespace(rank=rank, size=len(self.inboxes), isend=isend, improbe=improbe)


def test_one_departure_reaches_all_and_an_exit_costs_few_messages(rng):
    from mpishard._comm.monitor.departures import Departures, Notice

    size = 2000
    post = Post(size)
    nodes = [Departures(post.comm(rank)) for rank in range(size)]

    def settle():
        while any(post.inboxes):
            for node in nodes:
                node.poll()

    first, *others = rng.permutation(size).tolist()
    nodes[first].leave(Notice(0, 7, first, "has exited"))
    settle()
    assert {node.notice.world_rank for node in nodes} == {first}
    assert not any(node.is_over for node in nodes)
    for rank in others:
        nodes[rank].leave(Notice(0, 7, rank, "has exited"))
    settle()
    assert all(node.is_over for node in nodes)
    assert post.sent == 3 * (size - 1)
