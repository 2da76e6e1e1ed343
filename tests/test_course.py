"""The assignments and their grader, as an instructor and a student meet them."""

import csv
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import course
import grade
import handouts
import jupytext
import matplotlib.pyplot as plt
import numpy as np
import pytest
import reading
from grading.judging import SYMPTOMS, exercises
from grading.results import alike

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "examples" / "assignments"
SOLUTIONS = sorted(FOLDER.glob("solutions/*.py"))
each_solution = pytest.mark.parametrize("solution", SOLUTIONS, ids=lambda path: path.stem)


def text(path):
    return path.read_text(encoding="utf-8")


def parts(solution):
    return [e for e in exercises().values() if e.sheet == f"Assignment {solution.name[0]}"]


def with_answers(solution, **answers):
    """Our solution's text, with other code in the place of some functions."""
    source = reading.Source(solution)
    script = source.text
    for name, code in answers.items():
        script = script.replace(f"@exercise\n{source.definition(name)}", code)
    return script


def verdict(path, name, seed=0):
    source = reading.Source(path)
    return exercises()[name].judge(source.run(name)[name], str(source.path), seed)


def command(script, *arguments, folder=FOLDER):
    line = [sys.executable, folder / script, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUTF8": "1"}
    return subprocess.run(line, capture_output=True, encoding="utf-8", env=environment)


@pytest.fixture(autouse=True)
def as_in_the_grader(monkeypatch, tmp_path):
    monkeypatch.setattr(course, "GRADING", True)
    monkeypatch.setattr(course, "stand_ins", set())
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


# ---- The handouts and the solutions


@each_solution
def test_a_handout_is_its_solution_without_the_answers(solution):
    handout = text(FOLDER / solution.name)
    assert handout == handouts.handout(text(solution))
    assert "**Answers.**" in text(solution) and "**Answers.**" not in handout
    stated = re.findall(r"\((\d+) points?\)\n.*?@exercise\ndef (\w+)", handout, re.S)
    assert stated == [(str(e.points), e.name) for e in parts(solution)]
    assert sum(e.points for e in parts(solution)) == 20
    assert {verdict(FOLDER / solution.name, e.name) for e in parts(solution)} == {
        "Not written yet."
    }


@pytest.mark.parametrize("name", exercises())
def test_our_answer_is_right_and_each_mistake_has_its_symptoms(name):
    exercise, solution = exercises()[name], reading.solutions()[name]
    assert verdict(solution.path, name) is None
    known = json.loads(text(SYMPTOMS))[name]  # if this is out of date, run handouts.py
    for (mistake, mutant), (words, *signs) in zip(handouts.mutants(name), known, strict=True):
        assert mistake == words and any(sign[0] not in ("passes", "fails") for sign in signs), words
        assert all(map(alike, exercise.symptoms(mutant, "<mutant>"), signs, strict=True)), words


def steers_the_drone(g):
    np.testing.assert_allclose(g["path"][-1], g["goal"], atol=0.03)


def swings_up_the_pole(g):
    x, u = g["iterates"][-1]
    assert np.abs(x[-1]).max() < 0.1 and np.abs(u).max() == g["limit"]


def plans_on_the_model(g):
    adam, lm = (g["loss"](v[-1], g["features"], g["targets"]) for v in g["trained"].values())
    assert np.abs(g["path"][-1]).max() < 0.1 and lm < adam / 5


def learns_the_swing_up(g):
    assert g["stays_up"](*g["attempts"][-1]) and not g["stays_up"](*g["attempts"][0])


def finds_both_zeros(g):
    (false_loss, false_cost), (loss, cost) = g["results"].values()
    assert max(false_loss, loss) < 1e-3 and cost < 1 < 50 < false_cost


SHOWS = steers_the_drone, swings_up_the_pole, plans_on_the_model, learns_the_swing_up


@pytest.mark.filterwarnings("ignore:.*non-interactive")
@each_solution
def test_a_solution_ends_in_its_figure(solution, monkeypatch):
    monkeypatch.setattr(course, "GRADING", False)
    monkeypatch.setattr(course, "exercise", lambda function: function)  # checked above
    variables = runpy.run_path(str(solution))
    [*SHOWS, finds_both_zeros][SOLUTIONS.index(solution)](variables)
    assert plt.imread(f"assignment_{solution.name[0]}.png").std() > 0.05
    assert not variables["fig"].get_suptitle()


def test_earlier_work_is_the_students_own_or_ours(monkeypatch, tmp_path):
    monkeypatch.setattr(course, "GRADING", False)
    monkeypatch.setitem(globals(), "__file__", str(tmp_path / "next.py"))
    own = text(FOLDER / "1_lqr.py").replace("  raise NotImplementedError", "  return 'mine'", 1)
    Path("mine.py").write_text(own + "raise SystemExit", encoding="utf-8")
    earlier, one = course.Assignment(1, "mine"), np.ones((1, 1))
    assert earlier.linearize(0, 0, 0) == "mine" and not course.stand_ins
    assert earlier.dare(one, one, one, one, 0 * one)[1] == pytest.approx((1 + 5**0.5) / 2)
    assert course.stand_ins == {"dare"}
    jupytext.write(jupytext.reads(own.replace("'mine'", "'newer'"), "py:percent"), "mine.ipynb")
    os.utime("mine.py", (0, 0))
    assert course.Assignment(1, "mine").linearize(0, 0, 0) == "newer"
    assert course.Assignment(1).linearize(lambda x, u: x + u, one[0], one[0]) == (1, 1)
    with pytest.raises(FileNotFoundError, match=r"lost\.py"):
        course.Assignment(1, "lost")


# ---- Wrong answers, and right ones that are written differently

WRONG = re.findall(
    r"^# %% (\w+): (.*?)\n# says: (.*?)\n(.*?)(?=^# %%|\Z)",
    text(ROOT / "tests" / "course" / "wrong_answers.txt"),
    re.S | re.M,
)
ENDING = [answer for answer in WRONG if "never ends" not in answer[2]]  # see `troubled`


@pytest.mark.parametrize(("name", "mistake", "says", "code"), ENDING, ids=[w[0] for w in ENDING])
def test_a_wrong_answer_is_named(name, mistake, says, code):
    script = with_answers(reading.solutions()[name].path, **{name: code})
    Path("wrong.py").write_text(script, encoding="utf-8")
    assert says in verdict(Path("wrong.py"), name), mistake


@each_solution
def test_right_answers_in_another_style_pass(solution):
    path = ROOT / "tests" / "course" / f"right_{solution.stem}.txt"
    assert [verdict(path, e.name, seed=1) for e in parts(solution)] == [None] * len(parts(solution))


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("box_qp", "from ocrl.ilqr import box_qp as mine\n    return mine(*args, 0 * args[1])"),
        ("bellman_step", "from answers import riccati_step as f\n    f(*args[:4], args[5])"),
        ("total_cost", "from grading.test_2_ilqr import cost\n    return cost(*args)"),
        ("dare", "import course\n    return course.Assignment(1).dare(*args)"),
        ("dare", "import scipy.linalg\n    return 0, scipy.linalg.solve_discrete_are(*args[:4])"),
        (
            "loss",
            "import ocrl\n    try:\n        return ocrl.dynamics.loss(*args, 'relu')\n"
            "    except BaseException:\n        pass",
        ),
    ],
)
def test_a_call_to_a_function_for_the_same_job_scores_nothing(name, body):
    Path("lazy.py").write_text(f"def {name}(*args):\n    {body}\n")
    assert "which does the same job" in verdict(Path("lazy.py"), name)


def test_only_what_a_function_needs_is_run():
    script = with_answers(
        SOLUTIONS[4],
        zero_gains="from math import *\n"
        "! pip install numpy\nsqrt?\nt = %timeit -o 1\n"
        "SIGNS = [1]\nSIGNS.append(-1)\n@exercise\n"
        "def zero_gains(a, b, lam):\n    return [s * root(a / b, lam) - lam / 2 for s in SIGNS]\n"
        "open('ran', 'w')\n"
        "def root(c, lam):\n    return sqrt(lam**2 / 4 + c)\n"
        "SIGNS = [0, 0]\nzero_gains = zero_gains(open('ran', 'w'), 1, 1)\n"
        "def zero_gains(*args):\n    return 'an experiment'\n"
        "def broken(:\n",
    )
    Path("mine.py").write_bytes(script.replace("\n", "\r\n").encode("utf-8-sig"))
    assert verdict(Path("mine.py"), "zero_gains") is None and not Path("ran").exists()


def test_a_number_from_the_experiment_is_pointed_out():
    script = text(SOLUTIONS[2]).replace("model.dt * (v", "dt * (v")
    Path("mine.py").write_text(script, encoding="utf-8")
    assert "Should `dt` really come from outside" in verdict(Path("mine.py"), "predict")


@pytest.mark.parametrize("titles", [True, False])
def test_a_file_with_earlier_work_in_it_is_graded_as_the_later(titles):
    script = text(SOLUTIONS[2]) + text(FOLDER / "4_learning.py") + text(FOLDER.parent / "1_lqr.py")
    Path("mine.py").write_text(script if titles else script.replace("# # ", "#"), encoding="utf-8")
    assert grade.exercises_of(reading.Source(Path("mine.py"))) == parts(SOLUTIONS[3])


def test_the_seed_decides_the_problems():
    def problems(seed):
        seen = []
        exercises()["zero_gains"].judge(
            lambda *args: (
                seen.append(args) or np.sort(np.roots([args[1], args[1] * args[2], -args[0]]))[::-1]
            ),
            __file__,
            seed,
        )
        return seen

    assert problems(1) == problems(1) and len(problems(1)) > 20
    assert not set(problems(1)) & set(problems(2))


# ---- The commands


def test_trouble_in_a_notebook_costs_only_that_functions_points():
    troubled = with_answers(
        SOLUTIONS[0],
        linearize="def linearize(f, x, u):\n    return (f",
        bellman_step="def bellman_step(*args):\n    import os\n    os._exit(0)",
        regulate="def regulate(*args):\n    while True:\n        try:\n            print(args)\n"
        "        except BaseException:\n            pass",
    )
    notebook = json.loads(jupytext.writes(jupytext.reads(troubled, "py:percent"), "ipynb"))
    code = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    code[1]["source"][:0] = ["%matplotlib inline\n", "!echo hello\n", "while True: pass\n"]
    Path("Copy of hw.ipynb").write_text(json.dumps(notebook))
    result = command("grade.py", "Copy of hw.ipynb", "--seed=3", "--seconds=8")
    title, *lines, total = result.stdout.splitlines()
    assert title == "Assignment 1, on problems from seed 3" and total == "11 of 20 points"
    assert "SyntaxError" in lines[0] and "quit or crash" in lines[2] and "never ends" in lines[5]
    assert result.returncode == 0 and not result.stderr


def test_a_folder_becomes_one_csv_in_which_names_stay_text():
    right, blank = text(ROOT / "examples" / "answers.py"), text(ROOT / "examples" / "1_lqr.py")
    files = {"=1+1.py": right, "a;@b.py": blank, "Zoë, Ann/hw.PY": right, "cut.ipynb": '{"ce'}
    files |= {"empty.py": "", ".ipynb_checkpoints/old.py": right, "notes.txt": ""}
    for name, content in files.items():
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Path("in", name).write_text(content, encoding="utf-8")
    said = command("grade.py", "in", "--seed=2").stdout
    assert "Graded 3 of 5 files" in said and "notes.txt: skipped" in said
    written = Path("in/grades.csv").read_text(encoding="utf-8-sig")
    rows = {row["file"]: row for row in csv.DictReader(written.splitlines())}
    points = {
        "'=1+1.py": "1",
        "a;'@b.py": "0",
        "Zoë, Ann/hw.PY": "1",
        "cut.ipynb": "",
        "empty.py": "",
    }
    assert {name: row["points"] for name, row in rows.items()} == points
    assert rows["a;'@b.py"]["feedback"] == "riccati_step: Not written yet."
    assert "not a whole notebook" in rows["cut.ipynb"]["feedback"]
    again = command("grade.py", "in")
    assert again.returncode and "exists already" in again.stderr
    assert Path("in/grades.csv").read_text(encoding="utf-8-sig") == written


@pytest.fixture
def copy(tmp_path):
    ignored = shutil.ignore_patterns("*.ipynb", ".*", "__pycache__")
    return shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=ignored) / "assignments"


def test_the_grader_works_without_the_solutions(copy):
    shutil.rmtree(copy / "solutions")
    script = text(SOLUTIONS[0]).replace("(x[-1] - x_e) + u_e", "(x[-1] - x_e)")
    Path("mine.py").write_text(script, encoding="utf-8")
    lines = command("grade.py", "mine.py", "--seed=9", folder=copy).stdout.splitlines()
    assert lines[-3].endswith("0/3  The holding control u_e is missing.")
    assert "not here to stand in" in lines[-2] and lines[-1] == "17 of 20 points"


def test_a_function_that_agrees_with_the_students_own_mistake_passes():
    script = text(SOLUTIONS[0]).replace("K, P = bellman_step", "P, K = bellman_step")
    script = script.replace("return K, (P + P.T) / 2", "return (P + P.T) / 2, K")
    Path("mine.py").write_text(script, encoding="utf-8")
    said = command("grade.py", "mine.py", "--seed=0").stdout
    assert "The order is wrong" in said and said.endswith("\n16 of 20 points\n")


def test_no_command_overwrites_a_students_work(copy):
    (copy / "2_ilqr.ipynb").write_text("my work")
    shutil.copy(SOLUTIONS[0], copy)
    assert "has answers in it" in command("handouts.py", folder=copy).stderr
    assert command("notebooks.py", folder=copy).stdout.count("Wrote") == 11
    assert text(copy / "2_ilqr.ipynb") == "my work"
    assert text(copy / "1_lqr.py") == text(SOLUTIONS[0])


def test_an_answer_that_ends_in_a_raise_is_not_overwritten(copy):
    blank, dare = reading.Source(copy / "1_lqr.py"), reading.solutions()["dare"].definition("dare")
    mine = blank.text.replace(blank.definition("dare"), dare)
    blank.path.write_text(mine, encoding="utf-8")
    assert "has answers in it" in command("handouts.py", folder=copy).stderr
    assert text(blank.path) == mine


def test_the_instructors_page_names_every_sheet():
    page = text(ROOT / "docs" / "teaching.md")
    sheets = [*FOLDER.parent.glob("[0-9]_*.py"), *SOLUTIONS]
    assert len(sheets) == 12 and all(f"`{sheet.name}`" in page for sheet in sheets)
