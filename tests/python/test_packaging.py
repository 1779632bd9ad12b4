"""Packages the last commit, and uses the wheel and the archive without the clone or the build environment."""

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
def users(private_timing_cache):
    return {name: value for name, value in private_timing_cache.items() if name != "PYTHONPATH"}


@pytest.fixture(scope="module")
def dist(request, tmp_path_factory, users):
    if not request.config.getoption("--packaging"):
        pytest.skip("needs --packaging")
    folder = tmp_path_factory.mktemp("packaging")
    run("git", "init", "--quiet", folder / "clone", env=users)
    run("git", "pull", "--quiet", "--update-shallow", ROOT, "HEAD", cwd=folder / "clone", env=users)
    run(folder / "clone/scripts/package", folder, env=users)
    shutil.rmtree(folder / "clone")
    return folder


@pytest.fixture(scope="module")
def wheel(dist):
    (found,) = dist.glob("*.whl")
    return found


@pytest.fixture(scope="module")
def venv(dist, wheel, users):
    run(sys.executable, "-m", "venv", dist / "venv", env=users)
    run(dist / "venv/bin/pip", "install", "--no-compile", wheel, env=users)
    return dist / "venv"


@pytest.fixture(scope="module")
def package(venv):
    return next(venv.glob("lib/python*/site-packages/temper"))


@pytest.fixture
def moved(dist, tmp_path, digits):
    """The archive, unpacked under another name. An engine lies beside it."""
    (archive,) = dist.glob("*.tar.xz")
    (tmp_path / "temper").mkdir()
    run("tar", "-xf", archive, "--strip-components=1", cwd=tmp_path / "temper")
    prepare_folder(tmp_path)
    run(tmp_path / "temper/bin/temper", "build", digits, "-o", tmp_path / "digits.temper")
    return tmp_path / "temper"


def test_the_command_and_the_module_do_the_main_job(venv, digits, tmp_path):
    prepare_folder(tmp_path)
    assert "largest  [7]" in run(venv / "bin/temper", "run", digits, "--input", digits.with_name("seven.png"))
    run(venv / "bin/python", "-c", "".join(samples("README.md", "python")) + "import temper.tensorrt", cwd=tmp_path)


def test_binaries_need_only_each_other_and_the_system(package, moved):
    assert (package / "py.typed").exists()
    for root in (package, moved):
        for binary in [root / "bin/temper", root / "lib/temper-nvrtc", *root.glob("_*.so"), *root.glob("lib/**/*.so*")]:
            needed = [line.split()[2] for line in run("ldd", binary).splitlines() if " => " in line]
            assert [path for path in needed if not path.startswith((str(root), "/lib", "/usr/lib"))] == [], binary


def test_the_worker_for_nvrtc_can_be_started(package, moved):
    for root in (package, moved):
        done = subprocess.run([root / "lib/temper-nvrtc"], capture_output=True, text=True)
        assert "compile GPU kernels" in done.stderr


def test_bundled_libraries_come_with_their_licences(package, moved):
    for root in (package, moved):
        notices = root / "share/doc/temper/third-party"
        assert "Apache License" in (notices / "onednn/LICENSE").read_text()
        assert "Redistribution and use" in (notices / "xxhash/LICENSE").read_text()
    assert "Redistribution and use" in (package / "share/doc/temper/third-party/nanobind/LICENSE").read_text()


def test_the_wheel_is_tagged_with_what_it_needs(wheel):
    pytest.importorskip("auditwheel")
    report = " ".join(run(sys.executable, "-m", "auditwheel", "show", wheel).split())
    tag = wheel.stem.rpartition("-")[2]
    assert tag.startswith("manylinux")
    assert f'is consistent with the following platform tag: "{tag}"' in report


def test_the_archive_has_no_python_and_completes_in_bash(moved):
    assert sorted(path.name for path in moved.iterdir()) == ["bin", "include", "lib", "share"]
    script = f". {moved}/share/bash-completion/completions/temper && complete -p temper"
    assert "_temper" in run("bash", "-c", script, env={"PATH": f"{moved}/bin:{SYSTEM['PATH']}"})


def test_a_cmake_project_builds_with_the_systems_compiler(moved, tmp_path):
    if shutil.which("g++", path=SYSTEM["PATH"]) is None:
        pytest.skip("needs the system's g++")
    (tmp_path / "CMakeLists.txt").write_text(samples("docs/guide/cpp.md", "cmake")[0])
    (tmp_path / "main.cpp").write_text(samples("docs/guide/cpp.md", "cpp")[0])
    tools = {name: shutil.which(name) for name in ("cmake", "ninja")}
    options = ("-GNinja", f"-DCMAKE_MAKE_PROGRAM={tools['ninja']}", f"-DCMAKE_PREFIX_PATH={moved}")
    run(tools["cmake"], "-S", tmp_path, "-B", tmp_path / "build", *options)
    run(tools["cmake"], "--build", tmp_path / "build")
    assert run(tmp_path / "build/app", cwd=tmp_path) == "The digit is 1\n"


def test_a_c_program_builds_with_pkg_config(moved, tmp_path):
    if not all(shutil.which(tool, path=SYSTEM["PATH"]) for tool in ("cc", "pkg-config")):
        pytest.skip("needs the system's cc and pkg-config")
    (tmp_path / "main.c").write_text(samples("docs/guide/cpp.md", "c")[0])
    flags = run(
        "pkg-config", "--cflags", "--libs", "temper", env={**SYSTEM, "PKG_CONFIG_PATH": f"{moved}/lib/pkgconfig"}
    )
    run("cc", "-std=c99", "-Wall", "-Wpedantic", "-Werror", "main.c", *flags.split(), cwd=tmp_path)
    assert run("./a.out", cwd=tmp_path) == "The digit is 1\n"
