"""Installs the last commit as a user would, and uses it with the clone and the build environment out of reach."""

import os
import shutil
import subprocess
import sys

import pytest
from doc_samples import ROOT, prepare_folder, samples

SYSTEM = {"PATH": os.defpath + ":/usr/local/bin"}


def run(*line, cwd=None, env=SYSTEM):
    done = subprocess.run(line, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def venv(request, tmp_path_factory, private_timing_cache):
    if not request.config.getoption("--packaging"):
        pytest.skip("needs --packaging")
    folder = tmp_path_factory.mktemp("packaging")
    users = {name: value for name, value in private_timing_cache.items() if name != "PYTHONPATH"}
    run("git", "init", "--quiet", folder / "clone", env=users)
    run("git", "pull", "--quiet", "--update-shallow", ROOT, "HEAD", cwd=folder / "clone", env=users)
    run(sys.executable, "-m", "venv", folder / "venv", env=users)
    run(folder / "venv/bin/pip", "install", "--no-cache-dir", f"git+file://{folder / 'clone'}", env=users)
    shutil.rmtree(folder / "clone")
    return folder / "venv"


@pytest.fixture(scope="module")
def package(venv):
    return next(venv.glob("lib/python*/site-packages/temper"))


@pytest.fixture
def moved(package, tmp_path, digits):
    """What `cmake --install` gives, which the package holds too, in another place. An engine lies beside it."""
    for name in ("bin", "lib", "include"):
        shutil.copytree(package / name, tmp_path / "temper" / name)
    prepare_folder(tmp_path)
    run(tmp_path / "temper/bin/temper", "build", digits, "-o", tmp_path / "digits.temper")
    return tmp_path / "temper"


def test_the_command_and_the_module_do_the_main_job(venv, digits, tmp_path):
    prepare_folder(tmp_path)
    assert "largest  [7]" in run(venv / "bin/temper", "run", digits, "--input", digits.with_name("seven.png"))
    run(venv / "bin/python", "-c", "".join(samples("README.md", "python")) + "import temper.tensorrt", cwd=tmp_path)


def test_binaries_need_only_each_other_and_the_system(package):
    assert (package / "py.typed").exists()
    for binary in [package / "bin/temper", *package.glob("_native*.so"), *package.glob("lib/*.so*")]:
        needed = [line.split()[2] for line in run("ldd", binary).splitlines() if " => " in line]
        assert [path for path in needed if not path.startswith((str(package), "/lib", "/usr/lib"))] == [], binary


def test_a_cmake_project_builds_with_the_systems_compiler(moved, tmp_path):
    if shutil.which("g++", path=SYSTEM["PATH"]) is None:
        pytest.skip("needs the system's g++")
    (tmp_path / "CMakeLists.txt").write_text(samples("docs/cpp.md", "cmake")[0])
    (tmp_path / "main.cpp").write_text(samples("docs/cpp.md", "cpp")[0])
    tools = {name: shutil.which(name) for name in ("cmake", "ninja")}
    options = ("-GNinja", f"-DCMAKE_MAKE_PROGRAM={tools['ninja']}", f"-DCMAKE_PREFIX_PATH={moved}")
    run(tools["cmake"], "-S", tmp_path, "-B", tmp_path / "build", *options)
    run(tools["cmake"], "--build", tmp_path / "build")
    assert run(tmp_path / "build/app", cwd=tmp_path) == "The digit is 1\n"


def test_a_c_program_builds_with_pkg_config(moved, tmp_path):
    if not all(shutil.which(tool, path=SYSTEM["PATH"]) for tool in ("cc", "pkg-config")):
        pytest.skip("needs the system's cc and pkg-config")
    (tmp_path / "main.c").write_text(samples("docs/cpp.md", "c")[0])
    flags = run(
        "pkg-config", "--cflags", "--libs", "temper", env={**SYSTEM, "PKG_CONFIG_PATH": f"{moved}/lib/pkgconfig"}
    )
    run("cc", "-std=c99", "-Wall", "-Wpedantic", "-Werror", "main.c", *flags.split(), cwd=tmp_path)
    assert run("./a.out", cwd=tmp_path) == "The digit is 1\n"
