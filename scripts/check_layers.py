"""Checks every #include line in src/ and include/ against the table of layers."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

PUBLIC_HEADER = "cairn.h"

# What each folder of src/ may include, besides itself and base/: whole folders, or single headers.
MAY_INCLUDE = {
    "base": [],
    "net": [],
    "checkpoint": ["net"],
    "text": [],
    "image": [],
    "kernels": [],
    "comm": [],
    "backend": ["kernels", "comm"],
    "model": ["checkpoint", "backend/ops.h"],
    "plan": ["model", "backend"],
    "engine": ["plan", "model", "backend", "comm"],
    "request": ["engine", "text", "image", "checkpoint", PUBLIC_HEADER],
    "protocol": ["request", "text/json_reader.h", "text/json_writer.h", PUBLIC_HEADER],
    "server": ["protocol", "request", "net", PUBLIC_HEADER],
    "gateway": ["net"],
}
MAY_INCLUDE["cli"] = [*MAY_INCLUDE, PUBLIC_HEADER]

# Libraries' headers that belong to one folder.
OWNERS = {"mpi.h": "comm"}

INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)[>"]')


def project_header(src: Path, file: Path, name: str, quoted: bool) -> str | None:
    """The header's path below src/, found as the compiler would; None if it is not ours."""
    for folder in [file.parent, src] if quoted else [src]:
        if (folder / name).is_file() and (folder / name).resolve().is_relative_to(src):
            return os.path.relpath(folder / name, src)
    if Path(name).name == PUBLIC_HEADER:
        return PUBLIC_HEADER
    # <net/if.h> is the system's, but "net/http.h" is ours even before it is written.
    return name if quoted and name.split("/", maxsplit=1)[0] in MAY_INCLUDE else None


def check_file(root: Path, file: Path, layer: str, allowed: list[str]) -> Iterator[str]:
    for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1):
        if not (match := INCLUDE.match(line)):
            continue
        place, name = f"{file.relative_to(root)}:{number}", match[2]
        owner = OWNERS.get(Path(name).name, layer)
        header = project_header(root / "src", file, name, quoted=match[1] == '"')
        if owner != layer:
            yield f"{place}: only {owner}/ may include {name}"
        elif header and header not in allowed and header.split("/")[0] not in allowed:
            yield f"{place}: {layer}/ may not include {header}; it may use {', '.join(allowed) or 'no layer'}"


def violations(root: Path) -> Iterator[str]:
    root = root.resolve()
    for file in sorted((root / "include").rglob("*.h")):
        yield from check_file(root, file, "include", [])
    for file in sorted((root / "src").rglob("*.[ch]")):
        layer = file.relative_to(root / "src").parts[0]
        if layer in MAY_INCLUDE:
            yield from check_file(root, file, layer, sorted({layer, "base", *MAY_INCLUDE[layer]}))
        else:
            yield f"{file.relative_to(root)}: is in no layer; add its folder to scripts/check_layers.py"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(__file__).parent.parent)) or None)
