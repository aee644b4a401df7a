#!/usr/bin/env bash
# Usage: bundle_libraries.sh LIBRARY_FOLDER LICENSE_FOLDER FILE...
# Copies the libraries that these programs and modules need, and their licences.
set -euo pipefail
libraries=$1 licenses=$2
shift 2
mkdir -p "$libraries" "$licenses"

copy_debian_license() {
  local package
  package=$(dpkg-query --search "*/$(basename "$1")" 2> /dev/null) || return 0
  package=${package%%:*}
  [[ ! -f /usr/share/doc/$package/copyright ]] || install -m 644 "/usr/share/doc/$package/copyright" "$licenses/$package"
}

# conda leaves a package's licences in its cache, where its record of the package points.
copy_conda_license() {
  local record unpacked
  record=$(grep -lF "\"lib/$(basename "$1")\"" "$2"/conda-meta/*.json) || return 0
  unpacked=$(sed -n 's/^ *"extracted_package_dir": "\(.*\)",$/\1/p' "$record")
  [[ ! -d $unpacked/info/licenses ]] || cp -rT "$unpacked/info/licenses" "$licenses/$(basename "$record" .json)"
}

glibc='^(lib(c|m|mvec|dl|rt|pthread|resolv|util|anl)\.so|ld-linux)'
runtime='^lib(stdc\+\+|gcc_s)\.so'
ldd "$@" | awk '$2 == "=>" { print $1, $3 }' | sort -u -k1,1 | while read -r name file; do
  [[ ! $name =~ $glibc ]] || continue
  [[ -f $file ]] || { echo "$name is not installed, so it cannot be packed." >&2 && exit 1; }
  file=$(realpath "$file")
  prefix=${file%/lib/*}
  if [[ -d $prefix/conda-meta ]]; then
    install -m 644 "$file" "$libraries/$name"
    copy_conda_license "$file" "$prefix"
    if [[ $name =~ $runtime ]]; then
      strip "$libraries/$name"
      cp -rT "$prefix/share/licenses/libstdc++" "$licenses/gcc"
    fi
  # A system's C++ runtime stays behind, as the host's CUDA or ROCm may need a newer one. conda's is the newest.
  elif [[ ! $name =~ $runtime ]]; then
    install -m 644 "$file" "$libraries/$name"
    copy_debian_license "$file"
  fi
done
