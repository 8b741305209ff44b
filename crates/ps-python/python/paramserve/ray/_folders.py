"""Places each server on the Ray node that holds its stored state from an earlier job."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .._base.errors import InvalidArgument

# A file that records the number of servers. Every node has a copy, so a lost node is detected.
_MARK = "servers"


class Survey(NamedTuple):
    """The contents of a job's folder on one node."""

    servers: int | None
    #: The files and their sizes in each non-empty server folder, by server index.
    folders: dict[int, list[tuple[str, int]]]


def server_folder(folder: str, index: int) -> str:
    return str(Path(folder, f"server-{index}"))


def survey(folder: str) -> Survey:
    folders = {}
    for path in Path(folder).glob("server-[0-9]*"):
        files = [*path.glob("checkpoint-*/manifest.json"), *path.glob("journal/*.log")]
        if files and (index := path.name.removeprefix("server-")).isdigit():
            folders[int(index)] = sorted((str(file), file.stat().st_size) for file in files)
    mark = Path(folder, _MARK)
    text = mark.read_text().strip() if mark.exists() else ""
    return Survey(int(text) if text.isdigit() else None, folders)


def mark(folder: str, servers: int) -> None:
    """Records the number of servers. Errors are ignored: a node with no server may be read-only."""
    with contextlib.suppress(OSError):
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, _MARK).write_text(f"{servers}\n")


def place(
    folder: str, wanted: Sequence[str], surveys: Mapping[str, Survey], *, is_chosen: bool
) -> list[str]:
    """Returns the node for each server: the `wanted` node, unless the data is on another node."""
    counts = [found.servers or 0 for found in surveys.values()]
    stored = max(counts + [index + 1 for found in surveys.values() for index in found.folders])
    if stored == 0:
        return list(wanted)
    if stored != len(wanted):
        raise InvalidArgument(
            f"{folder} holds the data of {stored} servers, and not of {len(wanted)}; start as many, or change their number with paramserve.reshard"
        )
    nodes = []
    for index, choice in enumerate(wanted):
        holders = {
            node: found.folders[index] for node, found in surveys.items() if index in found.folders
        }
        own = server_folder(folder, index)
        if not holders:
            raise InvalidArgument(
                f"{own} is on no node that is alive; bring its node back, or remove {folder} on every node to start afresh"
            )
        is_ambiguous = any(files != next(iter(holders.values())) for files in holders.values())
        if (is_chosen and choice not in holders) or (is_ambiguous and not is_chosen):
            raise InvalidArgument(
                f"{own} is on the nodes {sorted(holders)}; name the right one in nodes="
            )
        nodes.append(choice if choice in holders else next(iter(holders)))
    return nodes
