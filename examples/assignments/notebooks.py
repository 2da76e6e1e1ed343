"""Make a Jupyter notebook beside each lesson and handout. One that exists already is left alone.

python examples/assignments/notebooks.py
"""

import sys
from pathlib import Path

try:
    import jupytext
except ModuleNotFoundError:
    sys.exit("This needs Jupytext. In the clone of ocrl, run: pip install '.[course]'")

HERE = Path(__file__).resolve().parent
KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}

for script in sorted([*HERE.parent.glob("[0-9]_*.py"), *HERE.glob("[0-9]_*.py")]):
    target = script.with_suffix(".ipynb")
    if target.exists():
        print(f"Kept {target}, which may hold your work.")
        continue
    notebook = jupytext.read(script, fmt="py:percent")
    notebook.metadata = {"kernelspec": KERNEL}
    jupytext.write(notebook, target)
    print(f"Wrote {target}.")
