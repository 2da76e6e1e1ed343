"""Take functions from a script or a notebook, without running its experiments."""

import ast
import json
import linecache
import re
import symtable
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent
SUFFIXES = ".py", ".ipynb"
MAGIC = re.compile(r"^( *)((\w+ *= *)?(%[%\w]|![^=]|\?).*|[\w.]+\?+)$", re.MULTILINE)
DEFINITION = re.compile(r"^(?=@exercise)|(?<!@exercise\n)^(?=def )", re.MULTILINE)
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


def is_blank(body: list[ast.stmt]) -> bool:
    """The same, for the body of a function that has not been run."""
    return len(body) <= 2 and ast.unparse(body[-1]) == "raise NotImplementedError"


def code_cells(text: str, notebook: bool) -> list[str]:
    if not notebook:
        return re.split(r"^(?=# ?%%|# In\[)", text, flags=re.MULTILINE)
    try:
        cells = json.loads(text)["cells"]
        return ["".join(cell["source"]) + "\n" for cell in cells if cell["cell_type"] == "code"]
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(f"it is not a whole notebook ({error})") from None


def parse(code: str) -> ast.Module:
    """Without the lines that only IPython understands, such as `%time`, `!pip` and `np.sum?`."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(code)
        except SyntaxError:
            return ast.parse(re.sub(MAGIC, r"\1pass", code))


class Statement(NamedTuple):
    """At the top level of a file, with the global names that it sets or changes, and reads."""

    node: ast.stmt
    sets: set[str]
    reads: set[str]
    rank: int  # its claim to be the answer: an unwritten function has the least, a marked one most


def analysed(node: ast.stmt) -> Statement:
    rank = 1
    if isinstance(node, ast.FunctionDef):
        marks = [d for d in node.decorator_list if "exercise" in ast.unparse(d)]
        node.decorator_list = [d for d in node.decorator_list if d not in marks]  # so no check runs
        rank = 0 if is_blank(node.body) else 3 if marks else 2
    scopes = [symtable.symtable(ast.unparse(node), "<cell>", "exec")]
    sets = {s.get_name() for s in scopes[0].get_symbols() if s.is_assigned() or s.is_imported()}
    if isinstance(node, ast.ImportFrom):
        sets |= {alias.name for alias in node.names if alias.name == "*"}
    if change := re.match(r"(\w+)(\[|\.\w+ = |\.(append|extend|update)\()", ast.unparse(node)):
        sets.add(change[1])  # as in a[0] = 1
    for scope in scopes:
        scopes += scope.get_children()
    symbols = [symbol for scope in scopes for symbol in scope.get_symbols()]
    reads = {s.get_name() for s in symbols if s.is_global() and s.is_referenced()}
    return Statement(node, sets, reads, rank)


class Source:
    """A script or a notebook. A syntax error spoils only the function that has it."""

    def __init__(self, path: Path) -> None:
        if path.stat().st_size > LARGEST:
            raise ValueError(f"it is larger than {LARGEST // 10**6} MB")
        self.path = path.resolve()
        self.text = path.read_text(encoding="utf-8-sig", errors="replace")
        cells = code_cells(self.text, notebook=path.suffix.lower() == ".ipynb")
        self.code = "".join(cells)
        self.statements: list[Statement] = []
        self.broken: dict[str, BaseException] = {}  # why a name could not be defined
        self.unread: list[str] = []  # the syntax errors
        self.read(cells, line=0)

    def read(self, pieces: list[str], line: int) -> None:
        for piece in pieces:
            try:
                nodes = ast.increment_lineno(parse(piece), line).body
                self.statements += [analysed(node) for node in nodes]
            except SyntaxError as error:
                if len(smaller := [part for part in DEFINITION.split(piece) if part]) > 1:
                    self.read(smaller, line)
                else:
                    error.msg += f" in `{(error.text or '').strip()}`"
                    self.broken |= dict.fromkeys(re.findall(r"\bdef (\w+)", piece), error)
                    self.unread.append(error.msg)
            line += piece.count("\n")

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
        for node, sets, *_ in self.needed_for(name, set(given)):
            try:
                exec(compile(ast.Module([node], []), file, "exec"), names)
            except (Exception, SystemExit) as error:
                self.broken |= dict.fromkeys(sets - set(names), error)
            names |= given
        return names

    def needed_for(self, name: str, given: set[str]) -> list[Statement]:
        """Its definition, and what that reads as it stood then: later cells may experiment."""
        setters = [s for s in self.statements if name in s.sets]
        if not setters:
            return []
        answer = max(reversed(setters), key=lambda s: s.rank)
        before = self.statements[: self.statements.index(answer) + 1]
        chosen = [answer]
        seen: set[str] = set()
        for statement in chosen:  # which grows
            for read in (statement.reads | {"*"}) - seen - given:
                seen.add(read)
                earlier = [s for s in before if read in s.sets]
                chosen += earlier or [s for s in self.statements if read in s.sets]
        return [s for s in self.statements if s in chosen]
