"""The docs' code runs, and prints what they show.

A Python block that starts with `# name.py` is a file, which a console block then runs. A page's other Python blocks
are one script. A diff block changes the last file. In the output shown, `...` stands for anything.
"""

import re
import shlex
import signal

import pytest

from tests.support.jobs import ROOT, launch, slow

README, MANUAL = ROOT / "README.md", sorted((ROOT / "docs").rglob("*.md"))


def blocks(page):
    """(language, text) for each, in order."""
    return re.findall(r"^```(python|diff|console)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def comparable(line, page):
    words = " ".join(line.split())
    return re.sub(r"\d+\.\d+", "SECONDS", words) if page.name in ("debugging.md", "fusion.md") else words


def patched(source, diff):
    for hunk in diff.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        old, new = ("".join(line[1:] or line for line in lines if line[0] != other) for other in "+-")
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    return source


def check_session(session, page, folder):
    command, *shown = session.splitlines()
    variables, ranks, arguments = re.fullmatch(r"\$ (.*?)(?:mpiexec -n (\d+) )?python (.*)", command).groups()
    output = launch(
        *shlex.split(arguments, comments=True),
        ranks=int(ranks or 0),
        cwd=folder,
        # Unbuffered, a line and its end are two writes, between which another rank's may come.
        env={"PYTHONUNBUFFERED": ""} | dict(pair.split("=") for pair in variables.split()),
        signal_after_first_line=signal.SIGUSR1 if "kill -USR1" in command else None,
    ).output
    printed = [comparable(line, page) for line in output.splitlines()]
    assert shown
    for line in shown:
        pattern = re.escape(comparable(line, page)).replace(re.escape("..."), ".*")
        assert any(re.fullmatch(pattern, found) for found in printed), f"no {line!r} in:\n{output}"


@pytest.mark.parametrize("page", [README, *(slow(page) for page in MANUAL if blocks(page))], ids=lambda page: page.name)
def test_code_blocks(page, tmp_path):
    script = ""
    for language, text in blocks(page):
        if language == "console":
            check_session(text, page, tmp_path)
        elif named := re.match(r"# (\w+\.py)\n", text):
            file = tmp_path / named[1]
            file.write_text(text)
        elif language == "diff":
            file.write_text(patched(file.read_text(), text))
        else:
            script += text
    if script:
        (tmp_path / "page.py").write_text(script)
        result = launch("page.py", ranks=4, cwd=tmp_path)
        assert result.status == 0, result.output


@pytest.mark.parametrize("page", [README, *MANUAL], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([\w-]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text().lower(), anchor
