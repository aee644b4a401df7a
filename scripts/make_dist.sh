#!/usr/bin/env bash
# Usage: make_dist.sh BUILD_FOLDER TARBALL [GLIBC]
# Packs what has been built there into a tarball that unpacks as yoke/ and runs from anywhere. Given a
# version of glibc, it fails if any file would need a newer one.
set -euo pipefail
build=$(realpath "${1:?Usage: make_dist.sh BUILD_FOLDER TARBALL [GLIBC]}")
tarball=$(realpath "${2:?Usage: make_dist.sh BUILD_FOLDER TARBALL [GLIBC]}")
glibc_limit=${3:-}
limit_mib=64
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/yoke
mkdir -p "$root/bin" "$root/lib/yoke" "$root/licenses"

programs=("$build/yoke" "$build/tests/kernels_test" "$build/tests/engine_test")
install --strip -t "$root/bin" "${programs[@]}"
install --strip -t "$root/lib/yoke" "$build"/lib/yoke/*.so

scripts/bundle_libraries.sh "$root/lib" "$root/licenses" "${programs[@]}" "$build"/lib/yoke/libyoke_emulated*.so
# RPATH, unlike RUNPATH, also serves the libraries' own needs, and comes before a site's LD_LIBRARY_PATH.
for program in "$root"/bin/*; do patchelf --force-rpath --set-rpath '$ORIGIN/../lib' "$program"; done
for module in "$root"/lib/yoke/libyoke_emulated*.so; do patchelf --force-rpath --set-rpath '$ORIGIN/..' "$module"; done
# The host's launcher starts the ranks, so they must not find conda's MPI.
mpi=$root/lib/yoke/libyoke_mpi.so
if [[ -f $mpi && -n ${CONDA_PREFIX:-} && $(patchelf --print-rpath "$mpi") == *"$CONDA_PREFIX"* ]]; then
  patchelf --remove-rpath "$mpi"
fi
for module in "$root"/lib/yoke/libyoke_{cud*,nccl}.so; do
  [[ ! -f $module ]] || patchelf --add-rpath /usr/local/cuda/lib64 "$module"
done
# The wheel's Arrow needs no other library. An installed one needs dozens, and stays the host's.
arrow=$(scripts/fetch_arrow.sh --where)
parquet=$root/lib/yoke/libyoke_parquet.so
if [[ -f $parquet && $(patchelf --print-rpath "$parquet") == *"$arrow"* ]]; then
  install -m 644 -t "$root/lib" "$arrow"/lib*.so.*
  install -m 644 "$arrow/license" "$root/licenses/apache-arrow"
  patchelf --force-rpath --set-rpath '$ORIGIN/..' "$parquet"
fi

# The sources are those of the HIP and MPI modules, and the text of recipes/demo.yaml.
tar -c --exclude=__pycache__ --exclude=CMakeLists.txt README.md docs recipes bench/*.py bench/models tests/golden \
  scripts/{build_hip_module,build_mpi_module,gpu_check,gpu_kind}.sh src/kernels/gpu src/comm/mpi src/comm/nccl src/*/*.h | tar -x -C "$root"

binaries=("$root"/bin/* "$root"/lib/*.so* "$root"/lib/yoke/*)
# newest LIBRARY FILE... prints the latest version of that library's symbols that the files ask for.
newest() {
  objdump -p "${@:2}" | sed -n "s/^ *0x[0-9a-f]* 0x[0-9a-f]* [0-9]* $1_\([0-9A-Z_.]*\)\$/\1/p" | sort -uV | tail -n 1
}
if [[ -n $glibc_limit ]]; then
  too_new=()
  for file in "${binaries[@]}"; do
    # Versions with names, such as ABI_DT_RELR, sort after all numbers.
    version=$(newest GLIBC "$file")
    printf '%s\n' "$version" "$glibc_limit" | sort -CV || too_new+=("  ${file#"$root"/} needs GLIBC_$version")
  done
  if ((${#too_new[@]} > 0)); then
    printf '%s\n' "The tarball would not run on glibc $glibc_limit:" "${too_new[@]}" \
      "Build these with the compiler and the libraries of environment.yml." >&2
    exit 1
  fi
fi

tar -czf "$scratch/packed" -C "$scratch" --owner=0 --group=0 --sort=name yoke
bytes=$(stat -c %s "$scratch/packed")
if ((bytes >= limit_mib << 20)); then
  echo "The tarball would take $((bytes >> 20)) MiB, and the limit is $limit_mib. The largest files:" >&2
  (cd "$root" && du -m bin/* lib/*.so* lib/yoke/* | sort -rn | sed -n 1,5p) >&2
  exit 1
fi
mv "$scratch/packed" "$tarball"

needs="glibc $(newest GLIBC "${binaries[@]}")"
[[ -f $root/lib/libstdc++.so.6 ]] || needs+=" and a libstdc++ with GLIBCXX_$(newest GLIBCXX "${binaries[@]}")"
echo "$tarball: $((bytes >> 20)) MiB, with $(cd "$root/lib/yoke" && echo *). Hosts need $needs."
