# What the scripts share. Sourcing it changes to the root of the repository.
#
#   TEMPER_NATIVE_ENV  an existing environment with the packages of environment.yml, instead of making one
#   TEMPER_VENV        an existing Python environment with the packages that the tests need, instead of .venv
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Runs whichever of micromamba, mamba and conda the machine has.
conda_tool() {
  local tool
  for tool in micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}"; do
    if [ -n "$tool" ] && command -v "$tool" >/dev/null; then
      "$tool" "$@" >&2
      return
    fi
  done
  echo "Temper takes its compiler and libraries from conda-forge, which needs micromamba, mamba or conda." >&2
  echo "To get micromamba, see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2
  return 1
}

# conda_environment NAME PACKAGE...
# Prints the folder of an environment with these packages, which is made once and shared between clones.
conda_environment() {
  local name=$1 folder
  shift
  folder=${XDG_CACHE_HOME:-$HOME/.cache}/temper/$name-$(echo "$@" | sha256sum | cut -c1-12)
  mkdir -p "$(dirname "$folder")"
  (
    flock 9
    [ ! -e "$folder/.complete" ] || exit 0
    echo "Creating $folder" >&2
    rm -rf "$folder"
    conda_tool create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "$@" &&
      touch "$folder/.complete"
  ) 9>"$folder.lock" && echo "$folder"
}

# Those of environment.yml, one a line. On Arm they are that processor's, and lack oneDNN, which we use only on x86.
native_packages() {
  local edits=()
  [ "$(uname -m)" != aarch64 ] || edits=(-e 's/_linux-64/_linux-aarch64/' -e '/^  - onednn /d')
  sed -n "${edits[@]}" -e '/^dependencies:/,$s/^  - //p' environment.yml
}

native_environment() {
  local packages
  mapfile -t packages < <(native_packages)
  if [ -n "${TEMPER_NATIVE_ENV:-}" ]; then echo "$TEMPER_NATIVE_ENV"; else conda_environment native "${packages[@]}"; fi
}

use_native_environment() {
  native=$(native_environment)
  export PATH=$native/bin:$PATH CMAKE_PREFIX_PATH=$native CXX=$native/bin/$(uname -m)-conda-linux-gnu-g++
}

# The system's Python if it can make environments and has its headers, or else one from conda-forge.
base_python() {
  local check='import ensurepip, os, sys, sysconfig
sys.exit(sys.version_info < (3, 10) or not os.path.exists(sysconfig.get_path("include") + "/Python.h"))'
  if python3 -c "$check" 2>/dev/null; then echo python3; else echo "$(conda_environment python python=3.12)/bin/python"; fi
}

# use_python_environment GROUP...
# Activates a Python environment with these dependency groups of pyproject.toml.
use_python_environment() {
  venv=${TEMPER_VENV:-$PWD/.venv}
  export PATH=$venv/bin:$PATH
  [ -z "${TEMPER_VENV:-}" ] || return 0
  if [ ! -e "$venv/.complete" ]; then
    "$(base_python)" -m venv "$venv"
    "$venv/bin/python" -m pip install --quiet 'pip>=25.1'
    touch "$venv/.complete"
  fi
  "$venv/bin/python" -m pip install --quiet --no-compile "${@/#/--group=}"
}

configure() { cmake -S . -B build -G Ninja --log-level=WARNING "$@"; }

# CMake's arguments for a build that is only tested here, and so needs no kernels that this machine cannot run.
quick_build=(-DTEMPER_QUICK=ON -DTEMPER_WITH_AVX512="$(grep -qw avx512vl /proc/cpuinfo && echo ON || echo OFF)")

# configure_sanitized FOLDER SANITIZER [CMAKE ARGUMENTS]
configure_sanitized() { configure -B "build/$1" -DTEMPER_SANITIZE="$2" -DTEMPER_BUILD_PYTHON=OFF "${@:3}"; }
