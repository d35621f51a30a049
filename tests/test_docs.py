"""The docs' examples run, and their links lead somewhere."""

import contextlib
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from robust_jax._cli import main
from robust_jax._commands.common.frame import claimed
from robust_jax._data.named import official
from robust_jax._store.claims import command

ROOT = Path(__file__).parents[1]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text("utf-8")
    for path in (
        ROOT / "README.md",
        ROOT / "CONTRIBUTING.md",
        ROOT / "CHANGELOG.md",
        *sorted(ROOT.glob("docs/*.md")),
    )
}


class Reached(BaseException):
    """A command has its data, model and settings. The jobs themselves have tests of their own."""


def stop_a_command(folder, settings, **extra):
    if command(settings) in ("train", "audit", "hardness"):
        raise Reached
    return claimed(folder, settings, **extra)


def stand_in(name, folder):
    """Random images of that set's shape."""
    shape = (32, 32, 3) if name in ("cifar10", "svhn") else (28, 28, 1)
    x, y = np.random.default_rng(0).random((200, *shape), np.float32), np.arange(200) % 10
    return official._dataset(name, (x[:150], y[:150]), (x[150:], y[150:]))


@pytest.mark.parametrize(
    "page", [page for page, text in PAGES.items() if "```python" in text or "\nrobust-jax " in text]
)
def test_examples_run(page, tmp_path, monkeypatch, capsys, hub):
    if "\nimport torch" in PAGES[page]:
        pytest.importorskip("torch")
    shutil.copytree(ROOT / "tests/runs/format_1", tmp_path / "runs/digits")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("robust_jax._commands.common.frame.claimed", stop_a_command)
    monkeypatch.setattr(official, "_download", stand_in)
    names = {}
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", PAGES[page], re.DOTALL):
        if file := re.match(r"# (\w+\.py)\n", block):
            Path(file[1]).write_text(block)
        elif language == "python":
            exec(block, names)
        for script in re.findall(r"^python (\w+\.py.*)", block, re.MULTILINE):
            monkeypatch.setattr(sys, "argv", shlex.split(script, comments=True))
            with pytest.raises(SystemExit, match=r"^0$"):
                runpy.run_path(sys.argv[0], run_name="__main__")
        for line in re.findall(r"^robust-jax (.*)", block, re.MULTILINE):
            words = shlex.split(line, comments=True)
            with contextlib.suppress(Reached):
                assert main(words) == 0, capsys.readouterr().err


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", PAGES[page]):
        path = ((ROOT / page).parent / file) if file else ROOT / page
        assert path.is_file(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
