"""For instructors: make the handouts again, after a change to a solution.

    python examples/assignments/handouts.py

A handout is its solution without the cells that are tagged "solution", and with
`raise NotImplementedError` as the body of each `@exercise`.
"""

import ast
import re
import sys
from pathlib import Path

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


def main() -> None:
    for solution in sorted(HERE.glob("solutions/[0-9]_*.py")):
        target = HERE / solution.name
        old = target.read_text(encoding="utf-8") if target.exists() else ""
        if any(not isinstance(body[-1], ast.Raise) for body in bodies(old)):
            sys.exit(f"{target} has answers in it, which would be lost. Move it away first.")
        target.write_text(handout(solution.read_text(encoding="utf-8")), encoding="utf-8")
        print(f"Wrote {target}.")


if __name__ == "__main__":
    main()
