"""Includes point one way, and third-party headers stay where they belong."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]

# A folder may include from itself and from those that it lists, and so on through theirs.
USES = {
    "temper": [],
    "support": ["temper"],
    "ir": ["support"],
    "analysis": ["ir"],
    "plugins": ["ir"],
    "import": ["plugins"],
    "passes": ["ir"],
    "loop": ["ir"],
    "backends": ["loop"],
    "plan": ["analysis", "backends", "passes"],
    "runtime": ["plugins", "engine"],
    "engine": ["plan"],
    "compiler": ["runtime", "import"],
    "api": ["compiler"],
    # Whatever the tools can do, any program can.
    "tensorrt": ["support"],
    "serve": ["support"],
    "cli": ["serve"],
    "onnxruntime": ["temper"],
}

HOMES = {
    r"cuda\.h|nvrtc\.h|cublas.*|cudnn.*": "src/backends/cuda/",
    r"(oneapi/)?dnnl.*|hwy/.*": "src/backends/cpu/",
    r"google/protobuf/.*|.*\.pb\.h": "src/import/",
    r"onnxruntime_\w+\.h": "src/onnxruntime/",
}


def includes(folder):
    for path in sorted((ROOT / folder).rglob("*")):
        if path.suffix in (".h", ".cpp", ".cuh"):
            for header in re.findall(r'^#\s*include [<"](.+?)[>"]', path.read_text(), re.MULTILINE):
                yield str(path.relative_to(ROOT)), header


def reachable(component):
    return {component}.union(*map(reachable, USES[component]))


def test_includes_point_one_way():
    assert {path.name for path in (ROOT / "src").iterdir()} <= USES.keys()
    backwards = [
        (path, header)
        for path, header in includes("src")
        if header.split("/")[0] in USES.keys() - reachable(path.split("/")[1])
    ]
    assert backwards == []


def test_third_party_headers_stay_at_home():
    strays = [
        (path, header)
        for path, header in includes("src")
        for pattern, home in HOMES.items()
        if re.fullmatch(pattern, header) and not path.startswith(home)
    ]
    assert strays == []


def test_public_headers_need_only_each_other_and_the_standard_library():
    assert [
        entry for entry in includes("include/temper") if not re.fullmatch(r"temper/\w+\.h|\w+|std\w+\.h", entry[1])
    ] == []
    assert [
        entry
        for entry in includes("include/tensorrt")
        if not re.fullmatch(r"Nv\w+\.h|\w+|cuda_runtime_api\.h", entry[1])
    ] == []


def test_the_python_extension_uses_only_public_headers():
    assert [entry for entry in includes("python") if entry[1].split("/")[0] in USES.keys() - {"temper"}] == []
