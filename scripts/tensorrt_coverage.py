"""Prints the table of docs/guide/migrating.md: which methods of TensorRT's C++ API Temper's headers lack.

python scripts/tensorrt_coverage.py FOLDER     where FOLDER is include/ of TensorRT's open repository at v10.16
"""

import os
import re
import subprocess
import sys
from pathlib import Path

OURS = Path(__file__).parents[1] / "include/tensorrt"
THEIRS = (
    "NvInfer NvInferRuntime NvInferRuntimeBase NvInferRuntimeCommon NvInferRuntimePlugin NvInferPluginBase NvOnnxParser"
)

Classes = dict[str, tuple[list[str], set[str]]]


def classes_in(source: str) -> Classes:
    """The bases and the methods of each interface."""
    source = re.sub(r"//.*|/\*[\s\S]*?\*/", "", source)
    source = re.sub(r"__attribute__\(\(.*?\)\)\)|TENSORRTAPI|TRT_DEPRECATED\w*", "", source)
    found: Classes = {}
    for head in re.finditer(r"(?<!enum )class\s+(I[A-Z]\w+)([^;{]*)\{", source):
        depth, body = 1, ""
        for letter in source[head.end() :]:
            depth += (letter == "{") - (letter == "}")
            if depth == 0:
                break
            body += letter if depth == 1 else ""
        methods = set(re.findall(r"[\s*&]([a-z]\w+)\(", body)) - {"noexcept", "operator", "static_assert"}
        found[head[1]] = re.findall(r"public (?:\w+::)*(I[A-Z]\w+)", head[2]), methods
    return found


def methods_of(classes: Classes, name: str) -> set[str]:
    bases, methods = classes.get(name, ([], set()))
    return methods.union(*(methods_of(classes, base) for base in bases))


def main(folder: str) -> None:
    theirs = classes_in("".join(Path(folder, f"{name}.h").read_text() for name in THEIRS.split()))
    line = [os.environ.get("CXX", "c++"), "-E", "-P", "-xc++", str(OURS / "NvOnnxParser.h")]
    ours = classes_in(subprocess.run(line, capture_output=True, text=True, check=True).stdout)
    lacking = {name: sorted(methods - methods_of(ours, name)) for name, (_, methods) in sorted(theirs.items())}
    total = sum(len(methods) for _, methods in theirs.values())
    print(f"The headers have {total - sum(map(len, lacking.values()))} of the {total} methods of TensorRT 10.16.\n")
    print("| class | lacks |\n|---|---|")
    for name, methods in lacking.items():
        if methods and name in ours:
            print(f"| `{name}` | {', '.join(methods)} |")
    print(f"| whole classes | {', '.join(name for name in lacking if name not in ours)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
