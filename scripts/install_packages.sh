#!/usr/bin/env bash
# Usage: install_packages.sh GROUP...
# Installs the Debian packages of these groups that are missing. environment.yml mirrors `build`, `mpi`, `test`
# and `dist`.
set -euo pipefail

declare -A groups=(
  [build]="g++ cmake ninja-build pkgconf ca-certificates libboost-context-dev libcli11-dev libcurl4-openssl-dev
           libfmt-dev libpcre2-dev libsimdjson-dev libutf8proc-dev libxxhash-dev libyaml-cpp-dev
           libsentencepiece-dev libzstd-dev nlohmann-json3-dev zlib1g-dev"
  [mpi]="libopenmpi-dev openmpi-bin"
  [mpich]="libmpich-dev mpich"
  [test]="libbenchmark-dev libgmock-dev libgtest-dev librapidcheck-dev"
  [python]="python3 python3-venv"
  [pip]="python3-pip"
  [lint]="git clang-format clang-tidy-22"
  [bench]="libtcmalloc-minimal4 python3-dev"
  [fuzz]="clang-19 libclang-rt-19-dev lld-19 llvm-19"
  [arm]="cmake ninja-build g++-aarch64-linux-gnu qemu-user googletest libfmt-dev libxxhash-dev"
  [dist]="patchelf"
  [deb]="dpkg-dev"
  [shells]="zsh"
  [hip]="hipcc libamdhip64-dev clang-19 clang-tools-19 lld-19"
  [slurm]="slurmctld slurmd slurm-client munge"
  [browser]="chromium"
  [ci]="make ccache iproute2"
)
without_root="micromamba create -y -f environment.yml && micromamba run -n yoke make"

# Any conda environment sets the prefix; only one made from environment.yml is likely to hold this header.
if [[ ${YOKE_INSTALL:-} == off || -f ${CONDA_PREFIX:-/nowhere}/include/CLI/CLI.hpp ]]; then exit 0; fi
if ! command -v dpkg-query > /dev/null; then
  echo "This is not Debian, so nothing is installed. If CMake misses a library: $without_root" >&2
  exit 0
fi

missing=()
for group in "$@"; do
  for package in ${groups[$group]}; do
    status=$(dpkg-query --show --showformat '${db:Status-Status} ' "$package" 2> /dev/null || true)
    [[ " $status" == *" installed "* ]] || missing+=("$package")
  done
done
((${#missing[@]} > 0)) || exit 0

as_root=()
if ((EUID != 0)); then
  as_root=(sudo)
  if ! command -v sudo > /dev/null || ! { sudo -n true 2> /dev/null || { [[ -t 0 ]] && sudo -v; }; }; then
    echo "Missing: ${missing[*]}. Without root, get them from conda-forge: $without_root" >&2
    exit 1
  fi
fi

echo "Installing ${missing[*]}" >&2
"${as_root[@]}" apt-get -qq update
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${missing[@]}" > /dev/null
