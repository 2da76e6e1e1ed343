"""For instructors: make the handouts and the grader's hints again, after a change.

    python examples/assignments/handouts.py

A handout is its solution without the cells that are tagged "solution", and with
`raise NotImplementedError` as the body of each `@exercise`. The hints come from making each
mistake of solutions/mistakes.toml in the solution, and noting the wrong values that result.
"""

import ast
import json
import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

import course
import reading
from grading.judging import SYMPTOMS, exercises

HERE = Path(__file__).resolve().parent


def bodies(script: str) -> list[list[ast.stmt]]:
    """Of the exercises: the docstring, and then the code."""
    functions = [node for node in ast.parse(script).body if isinstance(node, ast.FunctionDef)]
    return [f.body for f in functions if "exercise" in map(ast.unparse, f.decorator_list)]


def handout(solution: str) -> str:
    lines = solution.splitlines(keepends=True)
    for body in reversed(bodies(solution)):
        lines[body[0].end_lineno : body[-1].end_lineno] = ["    raise NotImplementedError\n"]
    cells = re.split(r"^(?=# %%)", "".join(lines), flags=re.MULTILINE)
    kept = [cell for cell in cells if 'tags=["solution"]' not in cell.partition("\n")[0]]
    return "".join(kept).rstrip() + "\n"


def mutants(name: str) -> Iterator[tuple[str, course.Function]]:
    """Each typical mistake in words, and our solution with that mistake made."""
    mistakes = tomllib.loads((HERE / "solutions" / "mistakes.toml").read_text(encoding="utf-8"))
    solution = reading.solutions()[name]
    names = solution.run("np") | solution.run(name)
    for mistake, ways in mistakes.get(name, {}).items():
        for way in ways:
            text = solution.definition(name)
            for edit in way.split(" && "):
                old, new = edit.split(" => ")
                if old not in text:
                    sys.exit(f"mistakes.toml edits {old!r}, but the solution of {name} lacks it.")
                text = text.replace(old, new)
            exec(compile(text, "<mutant>", "exec"), names)
            yield mistake, names[name]


def hints() -> str:
    """The text of symptoms.json, with a line for each way to make a mistake."""
    tables = []
    for name, exercise in exercises().items():
        rows = [[mistake, *exercise.symptoms(f, "<mutant>")] for mistake, f in mutants(name)]
        rows = json.loads(json.dumps(rows), parse_float=lambda text: float(f"{float(text):.8g}"))
        tables.append(f'"{name}": [\n' + ",\n".join(map(json.dumps, rows)) + "\n]")
    return "{\n" + ",\n".join(tables) + "\n}\n"


def main() -> None:
    for solution in sorted(HERE.glob("solutions/[0-9]_*.py")):
        target = HERE / solution.name
        old = target.read_text(encoding="utf-8") if target.exists() else ""
        if not all(map(reading.is_blank, bodies(old))):
            sys.exit(f"{target} has answers in it, which would be lost. Move it away first.")
        target.write_text(handout(solution.read_text(encoding="utf-8")), encoding="utf-8")
        print(f"Wrote {target}.")
    SYMPTOMS.write_text(hints(), encoding="utf-8")
    print(f"Wrote {SYMPTOMS}.")


if __name__ == "__main__":
    main()
