"""The code samples of the README and of docs/."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]
RELEASED_PAGES = sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("tests/python/engines/*/samples/*.md"))


@dataclass
class Sample:
    language: str
    needs: list[str]
    """From `needs=cuda,torch` after the language: a GPU, or Python modules."""
    code: str
    line: int


def all_samples(page):
    text = (ROOT / page).read_text()
    fences = re.finditer(r"^( *)```(\w*)(?: needs=(\S+))?(.*)\n((?s:.*?))^\1```$", text, re.MULTILINE)
    return [
        Sample(
            language=fence[2] + fence[4],
            needs=fence[3].split(",") if fence[3] else [],
            code=re.sub(rf"(?m)^{fence[1]}", "", fence[5]),
            line=text.count("\n", 0, fence.start()) + 2,
        )
        for fence in fences
    ]


def code_of(page):
    return [sample for sample in all_samples(page) if sample.language != "text"]


def save_samples(folder):
    """Writes each page that has code, without its prose."""
    folder.mkdir()
    for page in filter(code_of, PAGES):
        with (folder / page.removeprefix("docs/").replace("/", "-")).open("w") as file:
            for sample in code_of(page):
                needs = f" needs={','.join(sample.needs)}" if sample.needs else ""
                file.write(f"```{sample.language}{needs}\n{sample.code}```\n")


def samples(page, language):
    """The code of those that need no GPU and no other package."""
    return [sample.code for sample in all_samples(page) if sample.language == language and not sample.needs]


def prepare_folder(folder):
    """The samples expect to be at the root of a checkout."""
    (folder / "examples").symlink_to(ROOT / "examples")
