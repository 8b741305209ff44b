"""Writes Python's keywords and optimizers, and the book's tables, from Rust's descriptions.

It reads the output of `list_options`, and writes under the folder that its argument names.
"""

import json
import re
import runpy
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

Described = dict[str, Any]

PACKAGE = Path("crates/ps-python/python/paramserve")
NOTICE = "Written by scripts/api from the descriptions in the Rust source."
NATIVE_NAMES = runpy.run_path(str(PACKAGE / "_base/names.py"))["NATIVE_NAMES"]
PYTHON_NAMES = {rust: python for python, rust in NATIVE_NAMES.items()}
PYTHON_TYPES = {
    "f64": "float",
    "bool": "bool",
    "u32": "int",
    "u64": "int",
    "usize": "int",
    "Eviction": 'Literal["lru", "lfu"]',
    "RowDType": 'Literal["float32", "bfloat16", "float16"]',
}


def prose(item: Described) -> str:
    """An item's documentation on one line, without the links of rustdoc."""
    return re.sub(r"\[([^]]+)](\([^)]*\))?", r"\1", " ".join(item["doc"].split()))


def attribute(declaration: str, doc: str) -> str:
    quoted = textwrap.fill(f'"""{doc}"""', 96)
    return textwrap.indent(f"{declaration}\n{quoted}\n", "    ")


def keywords(name: str, doc: str, items: Iterable[Described]) -> str:
    fields = (attribute(f"{item['name']}: {item['type']} | None", prose(item)) for item in items)
    return f'class {name}(TypedDict, total=False):\n    """{doc}"""\n\n' + "\n".join(fields)


def settings_module(described: Described) -> Iterator[str]:
    yield f'"""The keywords of servers and row tables."""\n\n# {NOTICE}\n'
    yield "from typing import Literal, TypedDict\n"
    yield "from ._base.arrays import StrPath\nfrom ._base.optimizer import Optimizer\n"
    doc = "The settings that `Server` takes as keywords. Durations are in seconds."
    yield keywords("ServerSettings", doc, described["settings"])
    table = ({**item, "type": PYTHON_TYPES[item["type"]]} for item in described["table"])
    yield keywords("TableOptions", "The options that a row table takes as keywords.", table)


def fields(options: Sequence[Described]) -> Iterator[str]:
    """An optimizer's options as `torch.optim` has them, which pairs the two betas."""
    for place, option in enumerate(options):
        name, default = option["name"], option["default"]
        if name == "beta1":
            second = options[place + 1]
            declaration = f"betas: tuple[float, float] = {(default, second['default'])}"
            yield attribute(declaration, f"First: {prose(option)} Second: {prose(second)}")
        elif name != "beta2":
            declaration = f"{PYTHON_NAMES.get(name, name)}: {PYTHON_TYPES[option['type']]}"
            yield attribute(f"{declaration} = {default}", prose(option))


def optimizers_module(described: Described) -> Iterator[str]:
    yield '"""The optimizers that a server runs. Those in `torch.optim` have its names and defaults."""'
    yield f"\n# {NOTICE}\n\nfrom dataclasses import dataclass\n"
    yield "from ._base.optimizer import Optimizer\n"
    for optimizer in sorted(described["optimizers"], key=lambda optimizer: optimizer["class"]):
        name = optimizer["class"]
        yield "@dataclass(frozen=True)"
        yield f"class {name}({'Adam' if name == 'AdamW' else 'Optimizer'}):"
        yield attribute("", prose(optimizer)).lstrip("\n")
        yield f'    _NATIVE = "{optimizer["name"]}"\n'
        yield from fields(optimizer["options"])


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def book_tables(described: Described) -> Iterator[str]:
    def section(name: str, text: str) -> str:
        return f"<!-- ANCHOR: {name} -->\n{text}<!-- ANCHOR_END: {name} -->\n"

    def needs(setting: Described) -> str:
        return ", and ".join(f"`{need.replace(' or ', '` or `')}`" for need in setting["needs"])

    def default(limit: Described) -> str:
        value = limit["default"]
        if value == 2**64 - 1:
            return "`u64::MAX`"
        return f"{value >> 20:,} MiB" if limit["name"].endswith("_bytes") else f"{value:,}"

    def option(item: Described) -> list[str]:
        name = item["name"]
        python = "betas" if name in ("beta1", "beta2") else PYTHON_NAMES.get(name, name)
        return [f"`{name}`", f"`{python}`", json.dumps(item["default"]), prose(item)]

    yield f"<!-- {NOTICE} -->\n"
    groups = list(dict.fromkeys(setting["group"] for setting in described["settings"]))
    settings = sorted(described["settings"], key=lambda setting: groups.index(setting["group"]))
    rows = ([f"`{item['name']}`", prose(item), needs(item)] for item in settings)
    yield section("settings", table(["Setting", "Meaning", "Needs"], rows))
    rows = ([f"`{item['name']}`", default(item), prose(item)] for item in described["limits"])
    yield section("limits", table(["Field", "Default", "What it limits"], rows))
    rows = ([f"`{item['name']}`", prose(item)] for item in described["table"])
    yield section("table", table(["Option", "Meaning"], rows))
    parts = (
        f"### {optimizer['class']}\n\n{prose(optimizer)}\n\n"
        + table(["Rust", "Python", "Default", "Meaning"], map(option, optimizer["options"]))
        for optimizer in described["optimizers"]
    )
    yield section("optimizers", "\n".join(parts))


def main() -> None:
    described = json.load(sys.stdin)
    for path, write in [
        (PACKAGE / "_settings.py", settings_module),
        (PACKAGE / "_optimizers.py", optimizers_module),
        (Path("docs/src/options.txt"), book_tables),
    ]:
        target = sys.argv[1] / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text("\n".join(write(described)), encoding="utf-8")


if __name__ == "__main__":
    main()
