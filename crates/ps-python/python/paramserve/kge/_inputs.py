"""Turns keyword arguments into flags, and tables in memory into files that the command reads."""

import json
import numbers
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol, TypeAlias

import numpy as np

from .._base.errors import Error, failure


class Frame(Protocol):
    """A data frame of pandas or Polars."""

    @property
    def columns(self) -> Any: ...
    def __getitem__(self, column: Any, /) -> Any: ...


Table: TypeAlias = str | os.PathLike[str] | Frame | Mapping[str, Iterable[Any]] | Iterable[Any]
"""A path, a data frame, a dict of columns, or rows that are tuples or dicts."""

TRIPLE = ("head", "relation", "tail", "label")
PAIR = ("head", "tail")
NODE = ("id", "name", "type")
_PREFIX = "paramserve-kge-"
_KEYWORDS = {"from": "start_from"}
_SWITCHES = ("all-types", "no-header", "novel", "refit", "resume")
# Quoted names and paths are matched first, so that they stay as they are.
_FLAG = re.compile(r'"(?:[^"\\]|\\.)*"|(?<![\w/.-])--([a-z][a-z-]*)(?: <[^>]*>)?')
_ADVICE = re.compile(r"say (--.*)$", re.MULTILINE)


class Command:
    """The words of one command line, and the files that they name."""

    def __init__(self, folder: Path) -> None:
        self.words: list[str] = []
        self._folder = folder
        self._sources: dict[str, str] = {}

    def add(self, **options: Any) -> None:
        """Adds a flag for each option that is set, and for each item of a list."""
        for name, value in options.items():
            flag = "--" + name.replace("_", "-")
            if name == "columns" and isinstance(value, list | tuple):
                value = ",".join(map(str, value))
            elif isinstance(value, Mapping):
                value = [f"{column}={_text(mark)}" for column, mark in value.items()]
            for item in value if isinstance(value, list | tuple | set) else [value]:
                if item is True:
                    self.words.append(flag)
                elif item is not None and item is not False:
                    self.words.append(f"{flag}={_text(item)}")

    def file(self, name: str, table: Table | None, titles: Sequence[str]) -> str | None:
        """The path of `table`. Rows that are tuples get the first of `titles` as their header."""
        if table is None or isinstance(table, str | os.PathLike):
            return None if table is None else os.fspath(table)
        path = self._folder / f"{name}.jsonl"
        with path.open("w", encoding="utf-8") as file:
            for row in _rows(name, table, titles):
                file.write(json.dumps({str(key): _cell(cell) for key, cell in row.items()}) + "\n")
        if path.stat().st_size == 0:
            raise failure("invalid", f"{name} has no rows")
        self._sources[str(path)] = name
        return str(path)

    def reword(self, message: str) -> str:
        """Rewrites a message of the command in terms of this package's arguments."""
        for path, name in self._sources.items():
            message = message.replace(f"{path} line", f"{name} row").replace(path, name)
        message = _ADVICE.sub(lambda found: f"say {_arguments(found[1])}", message)
        return _FLAG.sub(lambda found: _keyword(found[1]) if found[1] else found[0], message)


@contextmanager
def command() -> Iterator[Command]:
    """Yields a command whose files exist until the block ends, and rewords its errors."""
    with TemporaryDirectory(prefix=_PREFIX) as folder:
        own = Command(Path(folder))
        try:
            yield own
        except FileNotFoundError as error:
            if _PREFIX in str(error):
                error.add_note("the run's data was in memory; pass it again to resume")
            raise
        except Error as error:
            error.args = (own.reword(str(error)),)
            raise


def _keyword(flag: str) -> str:
    return _KEYWORDS.get(flag, flag.replace("-", "_")) + ("=True" if flag in _SWITCHES else "=")


def _arguments(flags: str) -> str:
    """Writes `--false-if a=1 --false-if a=2` as `false_if=['a=1', 'a=2']`."""
    try:
        words = shlex.split(flags)
    except ValueError:
        return flags
    if len(words) % 2 or len(set(words[::2])) > 1:
        return flags
    values = words[1::2]
    return f"{_keyword(words[0][2:])}{values[0] if len(values) == 1 else values!r}"


def _rows(name: str, table: Any, titles: Sequence[str]) -> Iterator[Mapping[Any, Any]]:
    if isinstance(table, Mapping) or hasattr(table, "columns"):
        keys = list(table if isinstance(table, Mapping) else table.columns)
        if len(set(keys)) < len(keys):
            raise failure("invalid", f"{name} has two columns of one name")
        table = zip(*(table[key] for key in keys), strict=True)
        # A frame that was made from plain rows has numbers for column names.
        titles = titles if keys == list(range(len(keys))) else keys
    for number, row in enumerate(table, 1):
        if isinstance(row, Mapping):
            yield row
            continue
        cells = [row] if isinstance(row, str) or not isinstance(row, Iterable) else list(row)
        if titles is TRIPLE and len(cells) == len(PAIR):
            yield dict(zip(PAIR, cells, strict=True))
            continue
        if titles is TRIPLE and len(cells) == len(TRIPLE) - 1:
            cells.append(True)
        if not (len(TRIPLE) if titles is TRIPLE else 1) <= len(cells) <= len(titles):
            expected = ", ".join(map(str, titles))
            raise failure("invalid", f"{name} row {number} is {row!r}; expected {expected}")
        yield dict(zip(titles, cells, strict=False))


def _cell(value: Any) -> Any:
    if isinstance(value, str | bool) or value is None:
        return value
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, numbers.Integral):
        return str(value)
    if isinstance(value, numbers.Real):
        return float(value) if np.isfinite(float(value)) else None
    if isinstance(value, list | tuple | np.ndarray):
        return [_cell(item) for item in value]
    if isinstance(value, bytes):
        raise failure("invalid", f"expected text or a number, got {value!r}; decode it first")
    return None if type(value).__name__ in ("NAType", "NaTType") else str(value)


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)
