#!/usr/bin/env bash
# Installs what `make` builds in each way, into clean places outside the checkout, and uses it there.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
make --no-print-directory -C "$repository" all dist > /dev/null
"$repository/scripts/install_packages.sh" deb python

scratch=$(mktemp -d)
trap 'status=$?; wait; ((status == 0)) || tail -n 30 "$scratch/log" >&2; rm -rf "$scratch"' EXIT
cd "$scratch"
touch log
unset YOKE_MODULE_PATH
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1 \
  PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_hwloc_base_binding_policy=none \
  OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_btl=self,vader OMPI_MCA_pml=ob1
two_ranks=("$(command -v mpirun.openmpi || echo mpirun)" -n 2)

# expect PATTERN COMMAND...: it must succeed, and print something that matches.
expect() {
  local pattern=$1 printed
  shift
  printed=$("$@" 2> log | tr -d '\0') || { echo "Failed: $*" >&2 && exit 1; }
  [[ $printed =~ $pattern ]] || { printf '%s printed this, and not "%s":\n%s\n' "$*" "$pattern" "$printed" >&2 && exit 1; }
}

cp "$repository/recipes/demo.json" "$repository/README.md" .
cat > run.yaml << 'END'
{model: demo.json, tokenizer: bytes, steps: 3, device: cpu, threads: 1, batch.global: 2, eval.rows: 2,
 data: {train: README.md, valid_fraction: 0.1, cache: cache, seq_len: 32}}
END

check_program() {
  local prefix=$scratch/$1 file
  local -x PATH=$prefix/bin:$PATH
  expect 'devices: cpu.*emulated.*modules: mpi' yoke --version
  expect '"finished":true' yoke train run.yaml "out=runs/$1/alone" --json
  expect '"finished":true' "${two_ranks[@]}" yoke train run.yaml "out=runs/$1/two" parallel.tensor=2 --json
  for file in "$prefix/bin/yoke" "$prefix"/lib/yoke/libyoke_*.so; do
    if ldd "$file" | grep -F -e "not found" -e "$repository/" -e "$("$repository/scripts/fetch_arrow.sh" --where)"; then
      echo "$file needs those, which were not installed with it." >&2 && exit 1
    fi
  done
  echo "$1: trained alone and on two ranks"
}

# What Tab offers at the end of this line.
bash_offers() (
  source installed/share/bash-completion/completions/yoke
  COMP_LINE=$1 COMP_POINT=${#1} COMP_WORDBREAKS=' ='
  read -r -a COMP_WORDS <<< "$1"
  COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
  set +e
  _yoke yoke
  echo "${COMPREPLY[*]}"
)

# The line after Tab, in a real zsh.
zsh_completes() {
  timeout 60 zsh -f -s "$1" << 'END'
zmodload zsh/zpty
zpty shell zsh -f -i
zpty -w shell 'fpath+=$PWD/installed/share/zsh/site-functions; autoload compinit; compinit -u -D; echo RE""ADY'
zpty -r shell text '*READY*'
zpty -w shell "$1"$'\t\C-aecho "<"\C-e">"END'
zpty -r shell text '*<yoke*>END*'
zpty -d shell
print -r -- "$text"
END
}

cmake --install "$repository/build" --prefix first --strip > log
mv first installed # An installation may be moved.
check_program installed
(
  PATH=$scratch/installed/bin:$PATH
  expect '^tokenize$' bash_offers 'yoke tok'
  expect '^--top-k --top-p$' bash_offers 'yoke generate --top'
  expect '^--num-layers( |$)' bash_offers 'yoke megatron --num-layers'
  expect '^batch.micro=$' bash_offers 'yoke train batch.mi'
  expect '^cosine constant$|^constant cosine$' bash_offers 'yoke train schedule.name=co'
  expect '^run.yaml$' bash_offers 'yoke train run.'
  if command -v zsh > /dev/null; then
    expect 'device=emulated>END' zsh_completes 'yoke train device=em'
    expect 'data.train=README.md>END' zsh_completes 'yoke train data.train=READ'
  fi
  echo "installed: completed commands, flags and settings"
)

"$repository/scripts/make_deb.sh" "$repository/build" . > log
dpkg-deb --extract yoke_*.deb deb
expect libsentencepiece dpkg-deb --field yoke_*.deb Depends
if dpkg-deb --field yoke_*.deb Depends | grep -iE 'mpi|cuda|cublas|cudnn|nccl|hip|rccl'; then
  echo "The package depends on a module's libraries." >&2 && exit 1
fi
check_program deb/usr

python3 -m venv wheel
wheel/bin/pip wheel --quiet --disable-pip-version-check --no-deps "$repository"
wheel/bin/pip install --quiet --disable-pip-version-check --no-index yoke-*.whl
expect "libsentencepiece[^ ]* => $scratch/wheel/" ldd wheel/bin/yoke
check_program wheel

mkdir tarball && tar -xf "$repository/build/yoke.tar.gz" -C tarball
check_program tarball/yoke

if nm --dynamic --defined-only --demangle installed/lib/libyoke.so | grep -v -e ' yoke::v1::' -e ' YOKE_1$'; then
  echo "libyoke exports those, which are not in its header." >&2 && exit 1
fi
cmake -S installed/share/doc/yoke/examples/train -B example -G Ninja "-DCMAKE_PREFIX_PATH=$scratch/installed" > log
cmake --build example > log
expect '^finished at step 3 on 1 rank' example/train_example 0 run.yaml out=runs/example/alone
expect '^stopped at step 1 on 2 rank' "${two_ranks[@]}" example/train_example 100 run.yaml out=runs/example/two
echo "example: built against the installed copy, and ran alone and on two ranks"
