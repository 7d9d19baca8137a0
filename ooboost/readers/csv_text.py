"""Opens a file or standard input as a stream of UTF-8 bytes."""

from __future__ import annotations

import codecs
import contextlib
import io
import sys
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from ooboost.errors import DataError
from ooboost.readers.frames import already_read
from ooboost.readers.locations import Location, reading

# Layout and kinds are judged from this much of a file, whatever the batch size.
HEAD_BYTES = 1 << 20
_COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}


class EmptyFileError(DataError):
    """A file holds nothing, which is an error only when no other file comes with it."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is empty.")


class TextInput:
    """A file, or standard input where the location is None."""

    def __init__(self, location: Location | None, encoding: str | None) -> None:
        self._location = location
        self._encoding = codecs.lookup(encoding or "utf-8").name
        self.name = location.name if location else "standard input"
        self.size = location.size if location else 1
        self._file: Any = None
        # Standard input cannot be opened again, so what `head` took from it is given again.
        self._unread: tuple[bytes, Callable[[int], bytes]] | None = None

    def head(self, size: int = HEAD_BYTES) -> bytes:
        """The start of the text, which is all of it if shorter than `size`."""
        if self._unread:
            return self._unread[0]
        with self._open() as read:
            head = read(size)
        if self._location is None:
            self._unread = (head, read)
        return head

    @contextlib.contextmanager
    def open(self) -> Iterator[Callable[[int], bytes]]:
        """A function that reads the text's next bytes, and gives none at its end."""
        if self._location:
            with self._open() as read:
                yield read
            return
        if self._unread is None:
            raise already_read(self.name)
        (head, read_rest), self._unread = self._unread, None
        replay = io.BytesIO(head)
        with self._decoding():
            yield lambda size: replay.read(size) or read_rest(size)

    def progress(self) -> float | None:
        """The share of the open file that has been read."""
        return min(1.0, self._file.tell() / self.size) if self._file else None

    @contextlib.contextmanager
    def _open(self) -> Iterator[Callable[[int], bytes]]:
        with self._decoding(), contextlib.ExitStack() as stack:
            stream: Any = sys.stdin.buffer if self._location is None else None
            if self._location:
                stream = self._file = stack.enter_context(self._location.open())
                extension = "." + self._location.path.rpartition(".")[2].lower()
                if extension in _COMPRESSIONS:
                    stream = pa.CompressedInputStream(stream, _COMPRESSIONS[extension])
            if self._encoding != "utf-8":
                stream = pa.transcoding_input_stream(
                    pa.input_stream(stream), self._encoding, "utf8"
                )
            try:
                yield stream.read
            finally:
                self._file = None

    @contextlib.contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            with reading(self.name):
                yield
        except UnicodeError as error:
            raise DataError(
                f"{self.name} is not {self._encoding} text ({error}). Check `encoding`."
            ) from None


def whole_lines(
    read: Callable[[int], bytes], size: int, longest: int, name: str, line: Callable[[], int]
) -> Iterator[tuple[bytes, bool]]:
    """Blocks that end in a line break, and whether the file itself lacked that one."""
    rest = b""
    while block := read(max(size, len(rest))):
        stop = block.rfind(b"\n") + 1
        if stop:
            lines, rest = b"".join([rest, memoryview(block)[:stop]]), block[stop:]
            del block
            yield lines, False
        elif len(rest := rest + block) > longest:
            raise DataError(f"{name}, line {line()}: the line is over {longest >> 20} MiB long.")
    if rest:
        yield rest + b"\n", True


def with_newlines(read: Callable[[int], bytes]) -> Callable[[int], bytes]:
    """For text whose lines end in a lone carriage return."""
    return lambda size: read(size).replace(b"\r", b"\n")


def decode(text: bytes, name: str, first_line: int) -> str:
    """The bytes as a string, or an error that says which line is not UTF-8."""
    try:
        decoded = text.decode()
        position = text.find(b"\0")
    except UnicodeDecodeError as error:
        position = error.start
    if position < 0:
        return decoded
    line = first_line + text.count(b"\n", 0, position)
    raise DataError(
        f"{name}, line {line}: this is not UTF-8 text. If it is a CSV file, set `encoding`, such "
        "as 'cp1252' or 'utf-16'. A compressed file's name must end in .gz, .zst or .bz2."
    )
