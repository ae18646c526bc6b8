"""Fails if a floor of dlock-core uses one above it. docs/contributing/architecture.md has the floors."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "dlock-core" / "src"
# From the bottom up. Each may use itself and those before it.
FLOORS = [
    "error", "key", "http", "backend", "stores", "runtime", "lock", "records", "connect", "suite",
    "testing", "lib",
]
# A store may not use these, though they are below it.
HIDDEN_FROM_STORES = {"http"}
# Compiled for tests alone.
TEST_SUPPORT = "properties"


def code(path: Path) -> str:
    """The file without its comments, whose links may point anywhere."""
    return re.sub(r"(?m)^\s*//.*$", "", path.read_text())


def paths(text: str, start: int, prefix: tuple[str, ...] = ()) -> tuple[list[tuple[str, ...]], int]:
    """Every path of the `use` tree or plain path at `start`, and where it ends."""
    step = re.compile(r"\s*(\w+|\*|\{)(::)?").match(text, start)
    if step is None:
        return [], start
    if step[1] != "{":
        path = (*prefix, step[1])
        return paths(text, step.end(), path) if step[2] else ([path], step.end())
    found, at = [], step.end() - 1
    while text[at] != "}":
        branch, end = paths(text, at + 1, prefix)
        found += branch
        at = end + len(re.split(r"[,}]", text[end:], maxsplit=1)[0])
    return found, at + 1


def uses(file: Path) -> Iterator[tuple[str, ...]]:
    """The paths in `file` that start at the root of the crate."""
    module = [part for part in file.relative_to(SOURCE).with_suffix("").parts if part not in ("mod", "lib")]
    # The `super` of a file's own tests is that file.
    text = re.sub(r"(?m)^    use super::\*;$", "", code(file))
    for start in re.finditer(r"(?<![\w:])(crate|super|self)::", text):
        for path in paths(text, start.start())[0]:
            here = [] if path[0] == "crate" else module[:max(len(module) - path.count("super"), 0)]
            yield (*here, *(part for part in path if part not in ("crate", "super", "self")))


def main() -> int:
    # The crate's public names stand for the floors that they come from.
    homes = {path[-1]: path[0] for path in uses(SOURCE / "lib.rs") if path[0] in FLOORS}
    faults = []
    for file in sorted(SOURCE.rglob("*.rs")):
        floor = file.relative_to(SOURCE).parts[0].removesuffix(".rs")
        if floor in ("lib", TEST_SUPPORT):
            continue
        allowed = {*FLOORS[:FLOORS.index(floor) + 1], TEST_SUPPORT}
        allowed -= HIDDEN_FROM_STORES if floor == "stores" else set()
        for path in uses(file):
            used = homes.get(path[-1] if path[0] == "backend" else path[0], path[0])
            if used not in allowed:
                faults.append(f"{file.relative_to(SOURCE)}: {floor} may not use {'::'.join(path)} of {used}")
    print(*faults, sep="\n", end="\n" if faults else "", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
