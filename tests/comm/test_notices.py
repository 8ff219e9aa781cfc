"""The monitor's notices on thousands of imagined ranks. Marked mpi only because importing it starts MPI."""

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

        def probe(tag, status):
            if self.inboxes[rank]:
                status.source = self.inboxes[rank][0][0]
            return bool(self.inboxes[rank])

        def recv(source, tag):
            return self.inboxes[rank].popleft()[1]

        return SimpleNamespace(rank=rank, size=len(self.inboxes), isend=isend, Iprobe=probe, recv=recv)

    def boards(self):
        from mpishard._comm.monitor.notices import Noticeboard

        self.nodes = [Noticeboard(self.comm(rank)) for rank in range(len(self.inboxes))]
        return self.nodes

    def settle(self):
        while any(self.inboxes):
            for node in self.nodes:
                node.poll(None)


@pytest.mark.parametrize("odd_stamp", [5, 6])
def test_one_departure_reaches_all_and_an_exit_costs_few_messages(rng, odd_stamp):
    from mpishard._comm.monitor.notices import Departure

    size = 2000
    post = Post(size)
    nodes = post.boards()
    first, *others = rng.permutation(size).tolist()
    nodes[first].leave(Departure(0, 7, first, "has exited"), odd_stamp)
    post.settle()
    assert {node.departure.world_rank for node in nodes} == {first}
    assert not any(node.is_over for node in nodes)
    for rank in others:
        nodes[rank].leave(Departure(0, 7, rank, "has exited"), 5)
    post.settle()
    assert all(node.is_over and node.last_steps == {(7, 5), (7, odd_stamp)} for node in nodes)
    assert post.sent == 3 * (size - 1)


def test_ranks_that_wait_for_a_slow_one_send_a_few_messages_each():
    from mpishard._comm.monitor.notices import Claim

    size = 2000
    post = Post(size)
    nodes = post.boards()
    for node in nodes[1:]:
        node.claim(Claim(3, 99))
    post.settle()
    assert nodes[0].claims == {(3, 99)}
    assert post.sent <= 2 * size
