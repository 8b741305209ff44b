"""Places each server on the Ray node that holds its stored state from an earlier job."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .._base.errors import InvalidArgument

# A file that records the number of servers. Every node has a copy, so a lost node is detected.
_MARK = "servers"


class Survey(NamedTuple):
    """The contents of a job's folder on one node."""

    servers: int | None
    #: The files and their sizes in each non-empty server folder, by server index and seat.
    folders: dict[tuple[int, int], list[tuple[str, int]]]


def server_folder(folder: str, index: int, seat: int) -> str:
    """Returns the folder of a server's first primary, in seat 0, or of its first standby."""
    return str(Path(folder, f"server-{index}{'-standby' * seat}"))


def survey(folder: str) -> Survey:
    folders = {}
    for path in Path(folder).glob("server-[0-9]*"):
        files = [*path.glob("checkpoint-*/manifest.json"), *path.glob("journal/*.log")]
        if files and (name := re.fullmatch(r"server-([0-9]+)(-standby)?", path.name)):
            sizes = sorted((str(file), file.stat().st_size) for file in files)
            folders[int(name[1]), int(bool(name[2]))] = sizes
    mark = Path(folder, _MARK)
    text = mark.read_text().strip() if mark.exists() else ""
    return Survey(int(text) if text.isdigit() else None, folders)


def mark(folder: str, servers: int) -> None:
    """Records the number of servers. Errors are ignored: a node with no server may be read-only."""
    with contextlib.suppress(OSError):
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, _MARK).write_text(f"{servers}\n")


def place(
    folder: str, wanted: Sequence[Sequence[str]], surveys: Mapping[str, Survey], *, is_chosen: bool
) -> list[list[str]]:
    """Returns the nodes of each server's seats: the `wanted` ones, unless the data is elsewhere."""
    present = {key for found in surveys.values() for key in found.folders}
    counts = [found.servers or 0 for found in surveys.values()]
    stored = max(counts + [index + 1 for index, _ in present])
    if stored == 0:
        return [list(seats) for seats in wanted]
    if stored != len(wanted):
        raise InvalidArgument(
            f"{folder} holds the data of {stored} servers, and not of {len(wanted)}; start as many, or change their number with paramserve.reshard"
        )
    if any(seat >= len(wanted[index]) for index, seat in present):
        raise InvalidArgument(
            f"{folder} holds standbys, which may have taken over; start with standby=True"
        )
    placed = []
    for index, seats in enumerate(wanted):
        held = [
            _holder(folder, (index, seat), choice, surveys, is_chosen=is_chosen)
            for seat, choice in enumerate(seats)
        ]
        if not any(held):
            raise InvalidArgument(
                f"{server_folder(folder, index, 0)} is on no node that is alive; bring its node back, or remove {folder} on every node to start afresh"
            )
        free = (choice for choice in seats if choice not in held)
        placed.append([node or next(free) for node in held])
    return placed


def _holder(
    folder: str,
    key: tuple[int, int],
    choice: str,
    surveys: Mapping[str, Survey],
    *,
    is_chosen: bool,
) -> str | None:
    """Returns the node that has one seat's data, or None if none has."""
    holders = {node: found.folders[key] for node, found in surveys.items() if key in found.folders}
    is_ambiguous = any(files != next(iter(holders.values())) for files in holders.values())
    if (is_chosen and holders and choice not in holders) or (is_ambiguous and not is_chosen):
        raise InvalidArgument(
            f"{server_folder(folder, *key)} is on the nodes {sorted(holders)}; name the right one in nodes="
        )
    return choice if choice in holders else next(iter(holders), None)
