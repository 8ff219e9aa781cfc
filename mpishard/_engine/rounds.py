"""How an exchange is cut into rounds, which bound both the messages and the extra memory.

How a view is cut into messages follows from what both ends know. Whether it is contiguous here only decides
whether it is packed first.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TypeAlias

from mpishard._comm.transports.protocol import Parcel, Transport
from mpishard._device.interface import Array, Device
from mpishard._layout.boxes import chunks

Round: TypeAlias = tuple[list[Parcel], list[Parcel]]  # to send, and to fill


def cut(view: Array, most_bytes: int) -> list[Array]:
    if view.nbytes <= most_bytes:
        return [view] if view.nbytes else []
    if not view.ndim:
        return [view]
    return [view[part] for part in chunks(view.shape, max(1, most_bytes // view.itemsize))]


def rounds_of(transport: Transport, device: Device, sends: Sequence[Parcel], receives: Sequence[Parcel]) -> list[Round]:
    if transport.is_staged:
        return _staged_rounds(transport, sends, receives, transport.limit)
    rounds: list[Round] = []
    limit = transport.limit
    for direction, listed in enumerate((sends, receives)):
        for peer, view, dense in listed:
            most = limit
            if not dense and view.nbytes > device.smallest_cut_bytes:
                # With a quarter of each piece in flight, both directions' packing stays well below one shard.
                most = min(limit, device.packing_bytes, max(device.smallest_cut_bytes, view.nbytes // 4))
            # One message of every parcel in each round.
            for index, part in enumerate(cut(view, most)):
                if index == len(rounds):
                    rounds.append(([], []))
                rounds[index][direction].append((peer, part, dense))
    return rounds


def _staged_rounds(
    transport: Transport, sends: Sequence[Parcel], receives: Sequence[Parcel], limit: int
) -> list[Round]:
    """As many messages in each round as fit the pinned memory, however many ranks there are.

    Ranks may fill their rounds differently, but all follow one order of the messages. So both ends of the first
    message that has not arrived have posted it, and nobody waits for ever.
    """
    turns: dict[tuple[int, int, int], Round] = defaultdict(lambda: ([], []))
    for direction, (listed, sign) in enumerate([(sends, 1), (receives, -1)]):
        earlier: Counter[int] = Counter()
        for peer, view, dense in listed:
            distance = sign * (peer - transport.rank) % transport.size
            for index, part in enumerate(cut(view, limit)):
                turns[index, distance, earlier[peer]][direction].append((peer, part, dense))
            earlier[peer] += bool(view.nbytes)
    rounds: list[Round] = []
    room = [0, 0]
    for _, turn in sorted(turns.items()):
        needed = [sum(view.nbytes for _, view, _ in messages) for messages in turn]
        if needed[0] > room[0] or needed[1] > room[1]:
            rounds.append(([], []))
            room = [limit, limit]
        for direction, messages in enumerate(turn):
            rounds[-1][direction].extend(messages)
            room[direction] -= needed[direction]
    return rounds
