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


def test_only_support_os_calls_the_system():
    system = re.compile(
        r"(sys|linux|arpa|netinet)/.*|(unistd|fcntl|dlfcn|link|pthread|sched|malloc|signal|strings|dirent|poll|io|windows)\.h"
        r"|csignal|fstream"
    )
    # Neither these operations of std::filesystem nor streams on files reach every path on Windows.
    calls = re.compile(
        r"\b_WIN32\b|\b__linux__\b|\b__MINGW|\b(secure_)?getenv\(|\bfopen\(|\"/(proc|sys)/|\b(fs|filesystem)::"
        r"(exists|is_directory|is_regular_file|file_size|\w*canonical|equivalent|create_director|remove|rename|\w*directory_it)"
    )
    # The stand-in for TensorRT and the provider for ONNX Runtime are built only for Linux.
    exempt = ("src/support/os/", "src/tensorrt/", "src/onnxruntime/")
    strays = [(path, header) for path, header in includes("src") if system.fullmatch(header)]
    for path in ROOT.glob("src/**/*.[ch]*"):
        if path.suffix in (".h", ".cpp"):
            strays += [(str(path.relative_to(ROOT)), call[0]) for call in calls.finditer(path.read_text())]
    assert [stray for stray in strays if not stray[0].startswith(exempt)] == []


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


def test_no_source_hides_a_constant_of_its_components_headers():
    """Sources are compiled together, so those after it would take its value without a warning."""

    def constants(paths):
        pattern = re.compile(r"^(?:inline )?constexpr [^=(\n]*?\b(k[A-Z]\w*) =", re.MULTILINE)
        return [(name, path.name) for path in paths for name in pattern.findall(path.read_text())]

    hidden = []
    for component in [*(ROOT / "src").iterdir(), *(ROOT / "src/backends").iterdir()]:
        if component.name == "backends":
            continue
        headers = [*component.rglob("*.h"), *component.rglob("parameters.cuh")]
        shared = dict(constants(path for path in headers if not path.name.endswith("-inl.h")))
        hidden += [
            (name, source, shared[name]) for name, source in constants(component.rglob("*.cpp")) if name in shared
        ]
    assert hidden == []
