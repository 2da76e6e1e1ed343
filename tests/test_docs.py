"""The docs stay true: their code runs, and the names and links in them exist."""

import functools
import importlib
import re
import shlex
from pathlib import Path

import pytest

import ocrl

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = {path.stem for path in ROOT.glob("*.py")} | {"extensions", "commands"}
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    """The shell lines that set up and test are run by .ci/run; benchmarks are not in blocks."""
    found = re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.S | re.M)
    return tuple(b for b in found if b[0] == "python" or re.search(r"^python ocrl", b[1], re.M))


# A released page whose programs are still those of today's is run only once.
RELEASED = sorted((ROOT / "tests" / "releases").glob("*.md"))
PROGRAMS = {blocks(page): page for page in [*RELEASED, *PAGES] if blocks(page)}


@pytest.mark.parametrize("page", PROGRAMS.values(), ids=lambda page: page.name)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            for words in re.findall(r"^python ocrl\.py (.*)", code, re.M):
                assert ocrl.main(shlex.split(words, comments=True)) == 0


def exists(dotted):
    """A name such as `ilqr.Problem.cost`, counted from the root of the package."""
    *parts, name = dotted.split(".")
    depth = max(i for i in range(len(parts) + 1) if is_module(parts[:i]))
    module = importlib.import_module(".".join(["ocrl", *parts[:depth]]))
    owner = functools.reduce(getattr, parts[depth:], module)
    return hasattr(owner, name) or name in owner.__annotations__ or is_module([*parts, name])


def is_module(parts):
    return ROOT.joinpath(*parts).is_dir() or ROOT.joinpath(*parts).with_suffix(".py").exists()


def prose(page):
    """The page without its code, in which `# ...` is no heading and `a[i](x)` no link."""
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pages
def test_names_and_links_exist(page):
    text = page.read_text()
    for module, path in re.findall(r"`(\w+)\.([\w.]+)`", text):
        if module in MODULES and path not in ("py", "npz", "png", "csv", "md", "gif", "json"):
            assert exists(f"{module}.{path}".removeprefix("ocrl.")), f"{module}.{path}"
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_chapter_quotes_the_root_files():
    """Each excerpt, and each line that the reader is told to change, is in the file it names."""
    text = (ROOT / "docs" / "model-based-rl.md").read_text()
    quotes = re.findall(r"^```(py|diff)\n# (\w+\.py).*\n((?s:.*?))^```", text, re.M)
    assert len(quotes) == len(re.findall(r"^```(?:py|diff)$", text, re.M)) > 0
    for language, file, code in quotes:
        source = [line.strip() for line in (ROOT / file).read_text().splitlines()]
        for line in code.splitlines():
            if language == "py":
                assert line.strip() in [*source, "..."], f"{file}: {line}"
            elif line.startswith("-"):
                assert source.count(line[1:].strip()) == 1, f"{file}: {line}"


@pytest.mark.parametrize(("guide", "last"), [("model-based-rl", 38), ("deep-optimal-control", 11)])
def test_each_guide_covers_every_equation(guide, last):
    firsts = re.findall(r"^\| (\(.*?)\|", (ROOT / "docs" / f"{guide}.md").read_text(), re.M)
    assert set(map(int, re.findall(r"\((\d+)\)", " ".join(firsts)))) == set(range(1, last + 1))


def test_the_root_is_the_two_papers_and_imports_run_one_way():
    papers = {"dynamics", "ilqr", "deep_oc", "plots"}
    assert {path.stem for path in ROOT.glob("*.py")} == {"ocrl", *papers}
    for path in [*ROOT.glob("*.py"), *ROOT.glob("extensions/**/*.py")]:
        barred = "commands" if path.parent != ROOT else "commands|extensions"
        assert not re.search(rf"^(from|import) ocrl\.({barred})", path.read_text(), re.M), path
