"""The record in which events are stored and sent."""

import msgspec


class EventChunk(msgspec.Struct, array_like=True, frozen=True, gc=False, tag=1):
    """Events `first` to `first + count - 1`. The released shape never changes."""

    epoch: int
    first: int
    count: int
    index: int  # The entry that caused them.
    time_ns: int
    hash: int  # Of every chunk so far, this one included.
    payload: bytes

    @property
    def end(self) -> int:
        return self.first + self.count


decode_chunk = msgspec.msgpack.Decoder(EventChunk).decode
