"""Bytes on disk to text: gzip, encodings and the limit on size."""

import codecs
import gzip
import io
import logging
import os
import re
import zlib
from pathlib import Path

from ..errors import InputError

FilePath = str | os.PathLike[str]
MAX_BYTES = 2**30

_MARKS = (  # UTF-32 comes first, since its little-endian mark begins with UTF-16's.
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_OTHER_FILES = {
    b"PK\x03\x04": "a zip archive or an Excel workbook. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    b"SQLite format 3\0": "a SQLite database. Open a store with open_run",
    b"\xfd7zXZ\0": "compressed with xz. Unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use gzip",
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`",
}
_LEGACY = ["cp1252", "cp1250", "cp1251", "cp1253", "cp1255", "cp1256", "cp932", "cp949", "gb18030", "big5", "koi8_r"]


def read_bytes(path: FilePath, limit: int | None = None) -> bytes:
    """Return a file's content, unpacked if it is gzip, whatever its name. `limit` is for a kind that is never large."""
    try:
        file = Path(path).expanduser()
        if file.stat().st_size > (limit or MAX_BYTES):
            raise _too_large(path, limit)
        with file.open("rb") as stream:
            data = _read_within_limit(stream, path, limit)
    except FileNotFoundError:
        raise InputError(f"There is no file {path}. Check the path; the working folder is {Path.cwd()}.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Name one file in it.") from None
    except OSError as error:
        raise InputError(f"Cannot read {str(path)[:200]}: {error.strerror}. Check the path and its rights.") from None
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as stream:
            while stream.read(2**20):  # Measured first, since a small file can unpack to more than there is memory.
                if stream.tell() > (limit or MAX_BYTES):
                    raise _too_large(path, limit)
            size = stream.tell()
            stream.seek(0)
            return stream.read(size)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged or incomplete gzip file ({error}). Copy it again.") from None


def _read_within_limit(stream: io.BufferedIOBase, path: FilePath, limit: int | None) -> bytes:
    content = io.BytesIO()
    while chunk := stream.read(2**20):
        content.write(chunk)
        if content.tell() > (limit or MAX_BYTES):
            raise _too_large(path, limit)
    return content.getvalue()


def _too_large(path: FilePath, limit: int | None) -> InputError:
    fix = "Check that it is the right file" if limit else "Split it into smaller files"
    return InputError(f"{path} holds more than the limit of {limit or MAX_BYTES:,} bytes. {fix}.")


def decode(data: bytes, name: str) -> str:
    """Return a file's text, with its line ends as they were. `name` is for messages."""
    for start, advice in _OTHER_FILES.items():
        if data.startswith(start):
            raise InputError(f"{name} is {advice}.")
    declared = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), None) or _wide_encoding(data)
    try:
        text = data.decode(declared or "utf-8")
    except UnicodeDecodeError as error:
        text = None if declared else _legacy_text(data, name)
        if text is None:
            line = data[: error.start].decode(declared or "utf-8", "ignore").count("\n") + 1
            raise InputError(
                f"{name}, line {line}: byte 0x{data[error.start]:02x} is not {error.encoding.upper()} text. "
                "The file is damaged, not text, or mixes encodings. Save it as UTF-8."
            ) from None
    return text.lstrip("\ufeff").removesuffix("\x1a")  # `copy` on Windows appends a Ctrl-Z.


def _wide_encoding(data: bytes) -> str | None:
    """Recognise UTF-16 and UTF-32 with no byte-order mark, by where the first characters have zeros."""
    zeros = "".join("x" if byte else "0" for byte in data[:4])
    return {"x000": "utf-32-le", "000x": "utf-32-be", "x0x0": "utf-16-le", "0x0x": "utf-16-be"}.get(zeros)


def _legacy_text(data: bytes, name: str) -> str | None:
    """Decode text from before Unicode, and say so. Return None for what is more likely damaged UTF-8, or binary."""
    runs = re.findall(rb"[\x80-\xff]+", data[: 2**26])
    sound = sum("\ufffd" not in run.decode("utf-8", "replace") for run in runs)
    if b"\0" in data or 4 * sound >= len(runs):
        return None
    # Western text has its accents one or two at a time, and detectors often misjudge so few of them.
    encoding = "cp1252"
    if sum(map(len, runs)) > 2 * len(runs):
        from charset_normalizer import from_bytes

        match = from_bytes(data, cp_isolation=_LEGACY).best()
        if match is None:
            return None
        encoding = match.encoding
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        return None
    logging.getLogger(__name__).warning(
        "%s is not UTF-8 and was read as %s. If its letters look wrong, save it as UTF-8.", name, encoding
    )
    return text
