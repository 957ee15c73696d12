"""Runs the examples of the README and the manual. As a script, it renews the output and pictures that they show."""

import contextlib
import io
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from matplotlib import pyplot

from deap_conls.cli.main import main

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE = re.compile(r"(?s)```(python|console)\n(.*?)```(?:\n```text\n(.*?)```)?")
PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if EXAMPLE.search(page.read_text())
]


def printed_by(page, renew_pictures=False):
    """What each example prints, in turn. A page's examples share their variables and a folder."""
    variables, outputs = {"__name__": "__main__"}, []
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(ROOT / "data", "data")
        for language, code, _ in EXAMPLE.findall(page.read_text()):
            with contextlib.redirect_stdout(io.StringIO()) as output:
                if language == "python":
                    exec(code, variables)
                for command in re.findall(r"(?m)^\$ deap-conls (.*)", code):
                    assert main(shlex.split(command)) == 0, command
            outputs.append(output.getvalue())
        pyplot.close("all")
        if renew_pictures:
            for picture in Path().glob("*.png"):
                shutil.copy(picture, page.parent)
    return outputs


def rewrite(page):
    outputs = iter(printed_by(page, renew_pictures=True))

    def with_output(example):
        printed = next(outputs)
        return (
            example[0] if example[3] is None else f"```{example[1]}\n{example[2]}```\n```text\n{printed}```"
        )

    page.write_text(EXAMPLE.sub(with_output, page.read_text()))


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        rewrite(page)
