"""Fails if a cycle of imports joins two top-level modules of a crate, and names each import on the cycle.

A crate's root counts as a module for the items that it defines. An item that the root only re-exports belongs to the
module that defines it. Modules under #[cfg(test)] are left out. The source is read as tokens, so nothing is compiled.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

TOKEN = re.compile(
    r"""//[^\n]* | /\*.*?\*/
    | [bc]?r(\#*)".*?"\1 | "(?:\\.|[^"\\])*" | '(?:\\.[^']*|[^'\\])'
    | (?:r\#)?\w+ | :: | \.\.=? | \S""",
    re.VERBOSE | re.DOTALL,
)
# As in #[serde(with = "crate::units")].
QUOTED_PATH = re.compile(r'"(crate|super)(::\w+)+"')
DEFINING_KEYWORDS = {"const", "enum", "fn", "mod", "static", "struct", "trait", "type", "union"}

Segments = tuple[str, ...]


@dataclass(frozen=True)
class Reference:
    """A path, as an import or the code spells it."""

    segments: Segments
    place: str
    # The name that an import gives it. None for a path in code.
    alias: str | None = None
    is_reexport: bool = False


@dataclass
class Module:
    path: Segments
    references: list[Reference] = field(default_factory=list)
    defined: set[str] = field(default_factory=set)
    macros: set[str] = field(default_factory=set)
    macro_calls: list[Reference] = field(default_factory=list)


class Tokens:
    """The tokens of a file, without its comments."""

    def __init__(self, file: Path) -> None:
        self.file, self.rest = file, deque[tuple[str, int]]()
        text, line, counted = file.read_text(), 1, 0
        for match in TOKEN.finditer(text):
            line, counted = line + text.count("\n", counted, match.start()), match.start()
            token = match.group()
            if QUOTED_PATH.fullmatch(token):
                self.rest.extend((part, line) for part in re.findall(r"\w+|::", token))
            elif not token.startswith(("//", "/*")):
                self.rest.append((token.removeprefix("r#"), line))

    def peek(self, ahead: int = 0) -> str:
        return self.rest[ahead][0] if ahead < len(self.rest) else ""

    def take(self) -> str:
        return self.rest.popleft()[0]

    def accept(self, token: str) -> bool:
        return self.peek() == token and bool(self.take())

    def place(self) -> str:
        return f"{os.path.relpath(self.file)}:{self.rest[0][1]}"


def use_tree(tokens: Tokens, prefix: Segments = ()) -> Iterator[tuple[Segments, str]]:
    """Each path of a `use`, with the name that it gets."""
    tokens.accept("::")
    tokens.accept("$")
    if tokens.accept("{"):
        while not tokens.accept("}"):
            yield from use_tree(tokens, prefix)
            tokens.accept(",")
        return
    name = tokens.take()
    path = prefix if name == "self" and prefix else (*prefix, name)
    if tokens.accept("::"):
        yield from use_tree(tokens, path)
    else:
        yield path, tokens.take() if tokens.accept("as") else path[-1]


def read_module(tokens: Tokens, path: Segments, folder: Path) -> list[Module]:
    """Reads up to the module's end. Returns it and then its descendants, whose files are in `folder`."""
    module, descendants, depth = Module(path), list[Module](), 0
    # The tokens of the current item so far, such as its attributes and `pub`.
    head: list[str] = []
    while tokens.rest and depth >= 0:
        place, token = tokens.place(), tokens.take()
        if depth == 0 and token in DEFINING_KEYWORDS:
            module.defined.add(tokens.peek())
        if token == "use" and tokens.peek() != "<":
            module.references += [Reference(found, place, alias, "pub" in head) for found, alias in use_tree(tokens)]
        elif token == "mod" and tokens.peek(1) in ("{", ";"):
            descendants += read_child(tokens, path, folder, "".join(head))
            token = ";"
        elif token == "macro_rules":
            module.macros.add(tokens.peek(1))
        elif token.isidentifier() and head[-1:] not in (["."], ["::"]):
            segments = [token]
            while tokens.peek() == "::" and tokens.peek(1).isidentifier():
                tokens.take()
                segments.append(tokens.take())
            is_macro = len(segments) == 1 and tokens.peek() == "!" and tokens.peek(1) != "="
            (module.macro_calls if is_macro else module.references).append(Reference(tuple(segments), place))
        depth += (token == "{") - (token == "}")
        if token in ("{", "}", ";"):
            head.clear()
        else:
            head.append(token)
    return [module, *descendants]


def read_child(tokens: Tokens, parent: Segments, folder: Path, attributes: str) -> list[Module]:
    """Reads the module that a `mod` declares, whether it is inline or has a file."""
    name = tokens.take()
    path, is_test = (*parent, name), re.search(r"#\[cfg\((all\()?test\b", attributes)
    if tokens.take() == "{":
        modules = read_module(tokens, path, folder / name)
        return [] if is_test else modules
    if is_test:
        return []
    # A module with a file for each architecture has the imports of them all.
    if files := [tokens.file.parent / given for given in re.findall(r'[\[,]path="(.*?)"', attributes)]:
        return [module for file in files for module in read_module(Tokens(file), path, file.parent)]
    file = folder / f"{name}.rs"
    return read_module(Tokens(file if file.exists() else folder / name / "mod.rs"), path, folder / name)


class Crate:
    def __init__(self, root_file: Path) -> None:
        self.root_name = root_file.name
        self.modules = read_module(Tokens(root_file), (), root_file.parent)
        self.root = self.modules[0]
        self.top_level = {module.path[0] for module in self.modules[1:]}
        self.macros = {name: self.node(module) for module in self.modules for name in module.macros}
        self.root_names = self.names_in_root()

    def node(self, module: Module) -> str:
        return module.path[0] if module.path else self.root_name

    def names_in_root(self) -> dict[str, str]:
        """For each name in the root other than a module's, the top-level module that defines it."""
        names = dict(self.macros)
        for reference in self.root.references:
            target = tuple(segment for segment in reference.segments if segment not in ("crate", "self"))
            if reference.alias is None or not target or target[0] not in self.top_level:
                continue
            if reference.alias != "*":
                names[reference.alias] = target[0]
                continue
            for module in self.modules:
                if module.path[:1] == target[:1]:
                    reexported = {one.alias for one in module.references if one.alias and one.is_reexport}
                    names = dict.fromkeys(module.defined | reexported, target[0]) | names
        return names | dict.fromkeys(self.root.defined - self.top_level, self.root_name)

    def from_root(self, module: Module, segments: Segments) -> Segments | None:
        """The path from the crate's root, or None if it starts at a name in the module's own scope."""
        if segments[0] == "crate":
            return segments[1:]
        if segments[0] not in ("self", "super"):
            return None
        ups = segments.count("super")
        return (*module.path[: len(module.path) - ups], *(one for one in segments if one not in ("self", "super")))

    def owner(self, path: Segments, is_import: bool) -> str | None:
        """The top-level module that a path from the root leads into. None for an item of another crate."""
        if not path:
            return None
        # A function or a variable may have the name of a module.
        if path[0] in self.top_level and (len(path) > 1 or is_import):
            return path[0]
        return self.root_names.get(path[0])

    def imports(self) -> dict[str, dict[str, Reference]]:
        """For each top-level module, the others that it uses, with the first reference to each."""
        graph: dict[str, dict[str, Reference]] = {self.node(module): {} for module in self.modules}
        for module in self.modules:
            paths = [(self.from_root(module, one.segments), one) for one in module.references]
            sees_root = module is self.root or any(path == ("*",) for path, _ in paths)
            used = [(self.macros.get(call.segments[0]), call) for call in module.macro_calls]
            for path, reference in paths:
                if module is self.root and reference.is_reexport:
                    continue
                if path is None and sees_root and reference.segments[0] not in module.defined - self.top_level:
                    path = reference.segments
                used.append((self.owner(path or (), reference.alias is not None), reference))
            for other, reference in used:
                if other not in (None, self.node(module)):
                    graph[self.node(module)].setdefault(str(other), reference)
        return graph


def shortest_cycle(graph: dict[str, dict[str, Reference]], start: str) -> list[str] | None:
    queue, seen = deque([[start]]), {start}
    while queue:
        chain = queue.popleft()
        if start in graph[chain[-1]]:
            return chain
        unseen = sorted(graph[chain[-1]].keys() - seen)
        seen.update(unseen)
        queue.extend([*chain, other] for other in unseen)
    return None


def cycles(root_file: Path) -> list[str]:
    """Describes the shortest cycle through each module that is on one."""
    graph = Crate(root_file).imports()
    found: dict[frozenset[str], str] = {}
    for cycle in filter(None, (shortest_cycle(graph, start) for start in sorted(graph))):
        lines = [f"{os.path.relpath(root_file)}: {' -> '.join([*cycle, cycle[0]])}"]
        for user, used in zip(cycle, [*cycle[1:], cycle[0]], strict=True):
            lines.append(f"  {graph[user][used].place}: {'::'.join(graph[user][used].segments)}")
        found.setdefault(frozenset(cycle), "\n".join(lines))
    return list(found.values())


def workspace_roots() -> list[Path]:
    command = ["cargo", "metadata", "--no-deps", "--offline", "--format-version=1"]
    metadata = json.loads(subprocess.check_output(command, cwd=Path(__file__).parent))
    targets = [target for package in metadata["packages"] for target in package["targets"]]
    not_shipped = {"bench", "custom-build", "example", "test"}
    return [Path(target["src_path"]) for target in targets if not_shipped.isdisjoint(target["kind"])]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("roots", nargs="*", type=Path, help="a crate's lib.rs or main.rs (default: every crate's)")
    found = [cycle for root in parser.parse_args().roots or workspace_roots() for cycle in cycles(root)]
    print("\n".join(found) or "No cycle of imports joins two top-level modules.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
