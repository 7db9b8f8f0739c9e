"""The commands and scripts of the README and the tutorial run as they are printed."""

import re
import shlex
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.running import command


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_a_page_can_be_followed(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks, names, commands = re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL), {}, 0
    for language, text in blocks:
        if language == "toml":  # its first line names its file
            Path(text.split()[1]).write_text(text)
        elif language == "python":
            exec(text, names)
        for words in re.findall(r"(?:^|bin/)jaxgen (.*)", text, re.MULTILINE) if language == "sh" else ():
            result, commands = command(*shlex.split(words, comments=True)), commands + 1
            assert result.exit_code == 0, result.output
    assert commands > 2
    assert list(tmp_path.glob("*/*/report.html"))


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")]:
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
            headings = re.findall(r"^#+ (.*)", (page.parent / path if path else page).read_text("utf-8"), re.MULTILINE)
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings
            ], (page, anchor)
