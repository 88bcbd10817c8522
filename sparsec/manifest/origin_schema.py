"""How a manifest's `origin` is spelled in JSON. Members that only some specs need are left out where they are empty."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from sparsec.diagnostics import Source
from sparsec.manifest.basic_schema import COUNT, LINES
from sparsec.manifest.json_codecs import FLAG, TEXT, Codec, by_name, expect, optional, read_member, record, sequence
from sparsec.manifest.manifest import Origin


@dataclass(frozen=True)
class _File:
    name: str
    spec: str
    imports: Mapping[str, int]


_NUMBERS = by_name(COUNT)
_MEMBERS = {
    "types": by_name(TEXT),
    "imports": _NUMBERS,
    "files": sequence(record(_File, name=TEXT, spec=LINES, imports=_NUMBERS)),
}
_MOST_FILES = 256


def origin(data: Codec) -> Codec:
    always = record(
        Origin, spec=LINES, sizes=_NUMBERS, pipeline=optional(TEXT), deterministic=FLAG, constants=by_name(data)
    )

    def write(value: Origin) -> Any:
        root = Source("", value.spec, value.imports)
        sources = root.imported()
        numbers = {id(source): number for number, source in enumerate(sources)}

        def numbered(source: Source) -> dict[str, int]:
            return {path: numbers[id(each)] for path, each in (source.imports or {}).items()}

        # A file goes by the path that imports it, as written: where it lay is nobody else's concern.
        names = {number: path for source in (*sources, root) for path, number in sorted(numbered(source).items())}
        files = [_File(names[number], source.text, numbered(source)) for number, source in enumerate(sources)]
        members = {"types": value.types, "imports": numbered(root), "files": files}
        return always.write(value) | {key: _MEMBERS[key].write(each) for key, each in members.items() if each}

    def read(written: Any) -> Origin:
        plain: Origin = always.read(written)
        members = {key: read_member(written, key, codec) for key, codec in _MEMBERS.items() if key in written}
        sources: list[Source] = []

        def found(numbers: Mapping[str, int]) -> dict[str, Source]:
            expect(all(number < len(sources) for number in numbers.values()), "imports of files that come earlier")
            return {path: sources[number] for path, number in numbers.items()}

        expect(len(members.get("files", ())) <= _MOST_FILES, f"at most {_MOST_FILES} files")
        for file in members.get("files", ()):
            sources.append(Source(file.name, file.spec, found(file.imports)))
        return replace(plain, types=members.get("types", {}), imports=found(members.get("imports", {})))

    return Codec(write, read, Origin)
