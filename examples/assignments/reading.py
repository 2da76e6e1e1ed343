"""Take functions from a script or a notebook, without running its experiments."""

import ast
import json
import linecache
import re
import symtable
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent
SUFFIXES = ".py", ".ipynb"
LARGEST = 50_000_000  # bytes; a notebook with its figures has a few million


def solution(number: int) -> Path:
    """Our solution of an assignment. The instructor may have kept it back."""
    return next(HERE.glob(f"solutions/{number}_*.py"), HERE / "solutions" / f"{number}_*.py")


@cache
def solutions() -> dict[str, Source]:
    """The file in which we solve each exercise."""
    sources = map(Source, [*HERE.parent.glob("answers.py"), *HERE.glob("solutions/[0-9]_*.py")])
    return {name: source for source in sources for name in source.functions}


def ours(name: str) -> Callable[..., Any] | None:
    return solutions()[name].run(name)[name] if name in solutions() else None


def is_unwritten(function: Any) -> bool:
    """Whether it does nothing but raise NotImplementedError."""
    return hasattr(function, "__code__") and function.__code__.co_names == ("NotImplementedError",)


def code_cells(text: str, notebook: bool) -> list[str]:
    if not notebook:
        return re.split(r"^(?=# ?%%|# In\[)", text, flags=re.MULTILINE)
    try:
        cells = json.loads(text)["cells"]
        return ["".join(cell["source"]) + "\n" for cell in cells if cell["cell_type"] == "code"]
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(f"it is not a whole notebook ({error})") from None


def parse(cell: str) -> ast.Module:
    """A cell's statements, without IPython's own, such as `%time` and `!pip install`."""
    try:
        return ast.parse(cell)
    except SyntaxError:
        return ast.parse(re.sub(r"^( *)[%!](?=[%\w]).*", r"\1pass", cell, flags=re.MULTILINE))


class Statement(NamedTuple):
    """At the top level of a file, with the global names that it sets or changes, and reads."""

    node: ast.stmt
    sets: set[str]
    reads: set[str]


def analysed(node: ast.stmt) -> Statement:
    if isinstance(node, ast.FunctionDef):  # the check of `@exercise` is not for us to run
        node.decorator_list = [d for d in node.decorator_list if "exercise" not in ast.unparse(d)]
    scopes = [symtable.symtable(ast.unparse(node), "<cell>", "exec")]
    sets = {s.get_name() for s in scopes[0].get_symbols() if s.is_assigned() or s.is_imported()}
    if isinstance(node, ast.ImportFrom):
        sets |= {alias.name for alias in node.names if alias.name == "*"}
    if change := re.match(r"(\w+)(\[|\.(append|extend|update)\()", ast.unparse(node)):
        sets.add(change[1])  # as in a[0] = 1
    for scope in scopes:
        scopes += scope.get_children()
    symbols = [symbol for scope in scopes for symbol in scope.get_symbols()]
    return Statement(
        node, sets, {s.get_name() for s in symbols if s.is_global() and s.is_referenced()}
    )


class Source:
    """A script or a notebook. A syntax error spoils only the cell that has it."""

    def __init__(self, path: Path) -> None:
        if path.stat().st_size > LARGEST:
            raise ValueError(f"it is larger than {LARGEST // 10**6} MB")
        self.path = path.resolve()
        self.text = path.read_text(encoding="utf-8-sig", errors="replace")
        cells = code_cells(self.text, notebook=path.suffix.lower() == ".ipynb")
        self.code = "".join(cells)
        self.statements: list[Statement] = []
        self.broken: dict[str, BaseException] = {}  # why a name could not be defined
        line = 0
        for cell in cells:
            try:
                nodes = ast.increment_lineno(parse(cell), line).body
                self.statements += [analysed(node) for node in nodes]
            except SyntaxError as error:
                error.msg += f" in `{(error.text or '').strip()}`"
                self.broken |= dict.fromkeys(re.findall(r"^\s*def (\w+)", cell, re.M), error)
            line += cell.count("\n")

    @property
    def functions(self) -> list[str]:
        return [s.node.name for s in self.statements if isinstance(s.node, ast.FunctionDef)]

    @property
    def names(self) -> set[str]:
        return {name for s in self.statements for name in s.sets} | set(self.broken)

    def definition(self, name: str) -> str:
        """The text of a function."""
        (node,) = [s.node for s in self.statements if getattr(s.node, "name", None) == name]
        return ast.get_source_segment(self.code, node) or ""

    def run(self, name: str, given: dict[str, Any] | None = None) -> dict[str, Any]:
        """Run just the statements that `name` depends on, and return all that they define.

        `given` names replace the file's own. A statement that raises is passed over.
        """
        given, file = given or {}, str(self.path)
        linecache.cache[file] = len(self.code), None, self.code.splitlines(keepends=True), file
        names = {"__name__": self.path.stem, "__file__": file} | given
        for node, sets, _ in self.needed_for({name}, set(given)):
            functions = {key: value for key, value in names.items() if callable(value)}
            try:
                exec(compile(ast.Module([node], []), file, "exec"), names)
            except (Exception, SystemExit) as error:
                self.broken |= dict.fromkeys(sets - set(names), error)
            # An experiment such as `loss = loss(...)` must not undo a function.
            names |= {key: f for key, f in functions.items() if not callable(names.get(key))}
            names |= given
        return names

    def needed_for(self, wanted: set[str], given: set[str]) -> list[Statement]:
        chosen = [s for s in self.statements if s.sets & wanted or "*" in s.sets]
        reads = {name for s in chosen for name in s.reads} - given
        return chosen if reads <= wanted else self.needed_for(wanted | reads, given)
