"""Unpacks a compressed body a piece at a time, so that a small one cannot fill the memory."""

import zlib

from trunkline.protocol.errors import ServerFailure

ACCEPTED = "gzip, deflate"
_PIECE = 2**18


class Decompressor:
    """Reads gzip in any number of members, and deflate with or without its zlib wrapper."""

    def __init__(self) -> None:
        self._input = b""
        self._has_ended = False
        self._stream: zlib._Decompress | None = None

    def feed(self, data: bytes) -> None:
        self._input += data

    def take(self) -> bytes:
        """Return the next piece, or nothing if more input is needed. Raises `ServerFailure`."""
        if self._stream is None:
            if len(self._input) < 2:
                return b""
            start = int.from_bytes(self._input[:2])
            if self._has_ended and start != 0x1F8B:
                # Padding after the last member.
                self._input = b""
                return b""
            is_wrapped = start == 0x1F8B or (start & 0x0F00 == 0x0800 and start % 31 == 0)
            self._stream = zlib.decompressobj(32 + zlib.MAX_WBITS if is_wrapped else -zlib.MAX_WBITS)
        try:
            piece = self._stream.decompress(self._input, _PIECE)
        except zlib.error:
            raise ServerFailure("its reply is not compressed as its Content-Encoding says") from None
        self._input = self._stream.unconsumed_tail
        if self._stream.eof:
            self._input, self._stream = self._stream.unused_data, None
            self._has_ended = True
        return piece

    @property
    def has_input(self) -> bool:
        return len(self._input) > 1


def decompressor_for(coding: bytes) -> Decompressor | None:
    """Return None for a name that is no compression at all, such as `identity` or `utf-8`."""
    coding = coding.strip().lower()
    if coding in (b"br", b"zstd"):
        raise ServerFailure(f"its reply is compressed with {coding.decode()}; have it honour Accept-Encoding")
    return Decompressor() if coding in (b"gzip", b"x-gzip", b"deflate") else None
