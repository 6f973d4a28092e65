"""The manual's code and commands run, and its links lead somewhere."""

import re
import shlex
import shutil
import sys
from pathlib import Path
from string import Template

import pytest
from support.tiny_models import pretrained
from support.torch_threads import one_torch_thread  # noqa: F401

from linlens.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"(<!-- (?:not run|after the commands)[^\n]*-->\s*)?```python\n(.*?)```", re.DOTALL)
TYPED = re.compile(r"```sh\n(.*?)```|<!-- after the commands -->\s*```python\n(.*?)```", re.DOTALL)
SET_UP = ("make demo", "make test", "python3 -m venv ", "pip install ")


def runnable_blocks(page):
    return [code for skipped, code in BLOCK.findall(page.read_text(encoding="utf-8")) if not skipped]


@pytest.mark.parametrize("page", list(filter(runnable_blocks, PAGES)), ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    namespace = {"__name__": "__main__"}
    for number, code in enumerate(runnable_blocks(page), 1):
        exec(compile(code, f"{page.name}, block {number}", "exec"), namespace)


def type_in(lines, variables, done):
    """Run shell lines in this process. A command that an earlier page ran would only give the same again."""
    for line in lines.replace("\\\n", " ").splitlines():
        if not line or line.startswith(("#", *SET_UP)):
            continue
        words = shlex.split(Template(line).substitute(variables), comments=True)
        match words:
            case [assignment] if assignment.startswith(("ENCODER=", "MODEL=")):
                name, model = assignment.split("=")
                variables[name] = pretrained(model)
            case ["mkdir", "-p", folder]:
                Path(folder).mkdir(exist_ok=True)
            case ["linlens", *arguments]:
                assert arguments in done or main(arguments) == 0, line
                done.append(arguments)
            case _:
                pytest.fail(f"This test cannot run: {line}")


@pytest.mark.usefixtures("one_torch_thread")
def test_the_tutorial_and_the_readme_run_as_typed(tmp_path, monkeypatch):
    clone, done = tmp_path / "clone", []
    shutil.copytree(ROOT / "examples/data", clone / "examples/data")
    monkeypatch.chdir(clone)
    monkeypatch.setenv("LINLENS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "path", [str(clone), *sys.path])
    for page in (ROOT / "docs/tutorial.md", ROOT / "README.md"):
        variables = {}
        for lines, code in TYPED.findall(page.read_text(encoding="utf-8")):
            type_in(lines, variables, done)
            exec(compile(code, page.name, "exec"), {})

    assert {arguments[0] for arguments in done} >= {"inspect", "sweep", "intervene", "probe", "export"}
    assert {path.name for path in clone.iterdir()} == {"examples", "out"}
    assert "/out/" in (ROOT / ".gitignore").read_text(encoding="utf-8").split()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if page.relative_to(ROOT).as_posix() not in readme] == []
