"""Prints the table of docs/guide/migrating.md: which methods of TensorRT's C++ and Python APIs Temper lacks.

python scripts/tensorrt_coverage.py FOLDER     where FOLDER is TensorRT's open repository at v10.16
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import temper.tensorrt

OURS = Path(__file__).parents[1] / "include/tensorrt"
THEIRS = (
    "NvInfer NvInferRuntime NvInferRuntimeBase NvInferRuntimeCommon NvInferRuntimePlugin NvInferPluginBase NvOnnxParser"
)

Classes = dict[str, tuple[list[str], set[str]]]
# For each of TensorRT's classes, its methods and ours, or None if we lack the class.
Comparison = dict[str, tuple[set[str], set[str] | None]]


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


def compare_cpp(folder: Path) -> Comparison:
    theirs = classes_in("".join((folder / f"{name}.h").read_text() for name in THEIRS.split()))
    line = [os.environ.get("CXX", "c++"), "-E", "-P", "-xc++", str(OURS / "NvOnnxParser.h")]
    ours = classes_in(subprocess.run(line, capture_output=True, text=True, check=True).stdout)
    return {name: (methods, methods_of(ours, name) if name in ours else None) for name, (_, methods) in theirs.items()}


def compare_python(folder: Path) -> Comparison:
    source = re.sub(r"//.*", "", "".join(path.read_text() for path in sorted(folder.rglob("*.cpp"))))
    binding = r'py::class_<[^;]*?>\s*\w*\s*\(\s*\w+,\s*"(\w+)"(.*?)(?=py::class_<|py::enum_<|\Z)'
    samples = {"Logger": temper.tensorrt.Logger(), "Weights": temper.tensorrt.Weights()}  # Their members are set late.
    found: Comparison = {}
    for name, body in re.findall(binding, source, re.DOTALL):
        ours = samples.get(name, vars(temper.tensorrt).get(name))
        methods = set(re.findall(r'(?<!m)\.def\w*\(\s*"([a-zA-Z]\w*)"', body))
        found[name] = methods, None if ours is None else set(dir(ours))
    return found


def print_table(subject: str, comparison: Comparison) -> None:
    total = sum(len(theirs) for theirs, _ in comparison.values())
    present = sum(len(theirs & (ours or set())) for theirs, ours in comparison.values())
    print(f"{subject} {present} of the {total} methods of TensorRT 10.16.\n\n| class | lacks |\n|---|---|")
    for name, (theirs, ours) in sorted(comparison.items()):
        if ours is not None and theirs - ours:
            print(f"| `{name}` | {', '.join(sorted(theirs - ours))} |")
    absent = sorted(name for name, (_, ours) in comparison.items() if ours is None)
    print(f"| whole classes | {', '.join(absent)} |")


def main(folder: str) -> None:
    print_table("The headers have", compare_cpp(Path(folder, "include")))
    print()
    print_table("Python has", compare_python(Path(folder, "python/src")))


if __name__ == "__main__":
    main(*sys.argv[1:])
