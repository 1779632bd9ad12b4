"""The code samples of the README and of docs/."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def samples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def prepare_folder(folder):
    """The samples expect to be at the root of a checkout."""
    (folder / "examples").symlink_to(ROOT / "examples")
