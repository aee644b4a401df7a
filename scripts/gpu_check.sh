#!/usr/bin/env bash
# Usage, from the unpacked tarball: [DEVICE=cuda|hip|emulated] [PYTHON=python3] gpu_check.sh [REPORT]
# Checks a GPU in under ten minutes, with no network and no compiler, and writes one report in Markdown.
set -uo pipefail
export LC_ALL=C

refuse() { echo "$1" >&2 && exit 2; }

report=$(realpath -m -- "${1:-gpu-check.md}")
root=$(dirname "$(realpath "$0")")/..
device=${DEVICE:-$("$root/scripts/gpu_kind.sh")}
python=${PYTHON:-python3}
[[ $python != */* ]] || python=$(realpath -ms -- "$python")
[[ -n $device ]] || refuse "This machine has no NVIDIA or AMD driver. Use one that has, or try DEVICE=emulated."
[[ $device =~ ^(cuda|hip|emulated)$ ]] || refuse "DEVICE is \"$device\". Set it to cuda, hip or emulated."
cd "$root" || exit 1
[[ -x bin/yoke ]] || refuse "This script runs from the tarball. In the repository, use \`make gpu-check\`."
[[ ! -d $report ]] && touch "$report" || refuse "The report cannot be written to $report. Name another file."

scratch=$(mktemp -d) || exit 1
trap 'rm -rf "$scratch"' EXIT
export HF_HUB_OFFLINE=1 RC_PARAMS=seed=1 PYTHONDONTWRITEBYTECODE=1

all_seconds=580
tests_name=$device
training_size=(steps=12 batch.global=8 data.seq_len=256)
if [[ $device == emulated ]]; then
  tests_name=emulated${YOKE_EMULATED_WARP:-32}
  training_size=(steps=3 batch.global=1 data.seq_len=16)
fi

# Runs a command until the current part's time is spent.
limited() {
  local left=$((deadline - SECONDS)) status=124
  if ((left > 0)); then
    timeout --foreground --kill-after=2 "$left" "$@" < /dev/null
    status=$?
  fi
  ((status != 124 && status != 137)) || echo "Stopped: out of time." >&2
  return "$status"
}

fenced() { echo '```' && tail -n 150 "$1" && echo '```' && echo; }

# Shows a command's output, and gives its status.
shown() {
  limited "$@" > "$scratch/log" 2>&1
  local status=$?
  fenced "$scratch/log"
  return "$status"
}

check_doctor() { shown bin/yoke doctor "device=$device"; }

# A filter that matches nothing passes, and that is what a card that does not open looks like.
run_tests() {
  echo "\`$1 --gtest_filter='$2'\`"$'\n'
  shown "bin/$1" --gtest_filter="$2" --gtest_brief=1 --gtest_color=no || return 1
  grep -q '^\[  PASSED  \] [1-9]' "$scratch/log" || { echo "No test ran on $device."$'\n' && return 1; }
}

check_tests() {
  local status=0
  run_tests kernels_test "*/$tests_name*" || status=1
  run_tests engine_test "On/Gpu*/$tests_name*" || status=1
  return "$status"
}

# train DEVICE PRECISION leaves the loss of each step in $scratch/DEVICE-PRECISION.losses.
train() {
  local run=$scratch/$1-$2 graph=on
  [[ $1 != cpu ]] || graph=off
  if ! limited bin/yoke train model=recipes/demo.json tokenizer=bytes 'data.train=docs/*.md' "${training_size[@]}" \
    optimizer.lr=5e-4 "device=$1" "precision=$2" "graph=$graph" "out=$run" "data.cache=$scratch/data" \
    > "$scratch/log" 2>&1; then
    echo "Training on $1 in $2 failed:"$'\n' && fenced "$scratch/log"
    return 1
  fi
  [[ $graph == off ]] || grep -q 'replayed as one graph' "$scratch/log" || { echo "No step was replayed."$'\n' && return 1; }
  sed -E 's/.*"loss":([^,]*),.*/\1/' "$run/metrics.jsonl" > "$run.losses"
}

check_training() {
  train cpu fp32 && train "$device" fp32 && train "$device" bf16 || return 1
  echo "A small Llama on the text of docs/ (${training_size[*]}). Losses must stay within 1e-4 of the CPU's in fp32,"
  echo "and within 2% in bf16."$'\n'
  echo "| Step | cpu, fp32 | $device, fp32 | Difference | $device, bf16 | Difference | |"
  echo "|---|---|---|---|---|---|---|"
  paste "$scratch"/{cpu-fp32,"$device"-fp32,"$device"-bf16}.losses | awk '
    function distance(a, b) { return a > b ? a - b : b - a }
    { wide = distance($2, $1); narrow = $1 + 0 > 0 ? distance($3, $1) / $1 : 1
      ok = NF == 3 && !/null/ && wide <= 1e-4 && narrow <= 0.02; bad += !ok
      printf "| %d | %s | %s | %.1e | %s | %.3f%% | %s |\n", NR, $1, $2, wide, $3, 100 * narrow, ok ? "ok" : "FAILED" }
    END { print ""; exit bad > 0 || NR == 0 }'
}

bench_alone() { echo "\`yoke bench $*\`"$'\n' && shown bin/yoke bench "device=$device" precision=bf16 "$@"; }

check_benchmark() {
  if [[ $device == emulated ]]; then
    remark="without PyTorch"
    echo "PyTorch is skipped: the emulator's speed says nothing about a card's."$'\n'
    local model
    for model in recipes/demo.json tests/golden/{mixtral,mamba2}/config.json; do
      bench_alone "model=$model" steps=1 batch.global=1 data.seq_len=16 || return 1
    done
    return
  fi
  if ! limited "$python" -c 'import torch, transformers; assert torch.cuda.is_available(), "PyTorch sees no GPU"' \
    > "$scratch/log" 2>&1; then
    remark="without PyTorch"
    echo "PyTorch is skipped: \`$(tail -n 1 "$scratch/log")\`. Set PYTHON to one with torch and transformers."$'\n'
    local size=(batch.global=64 data.seq_len=1024)
    bench_alone model=bench/models/bench-gpt2-124m.json "${size[@]}" batch.micro=16 &&
      bench_alone model=bench/models/bench-qwen3-0.6b.json "${size[@]}" batch.micro=8 &&
      bench_alone model=bench/models/bench-moe-65m.json batch.global=64 data.seq_len=512 batch.micro=32 &&
      bench_alone model=bench/models/bench-mamba2.json batch.global=16 data.seq_len=1024 batch.micro=8
    return
  fi
  limited "$python" bench/compare.py --yoke bin/yoke --device "$device" --seconds $((deadline - SECONDS - 10)) \
    > "$scratch/figures" 2> "$scratch/log"
  local status=$?
  cat "$scratch/figures"
  if grep -q 'not judged' "$scratch/figures"; then remark="without compiled PyTorch"; fi
  if grep -q MISSED "$scratch/figures"; then remark="but a target was MISSED"; fi
  ((status == 0)) || fenced "$scratch/log"
  return "$status"
}

failed=0
summary=()
# part TITLE SECONDS FUNCTION. The report is written after each, so a job that is killed leaves what it had.
part() {
  local start=$SECONDS result=passed remark=
  local deadline=$((start + $2 < all_seconds ? start + $2 : all_seconds))
  printf '%s: ' "$1" >&2
  echo "## $1"$'\n' >> "$scratch/parts"
  "$3" >> "$scratch/parts" || { result=FAILED && failed=1; }
  result+=${remark:+, $remark}
  echo "$result ($((SECONDS - start)) s)" >&2
  summary+=("| $1 | $result | $((SECONDS - start)) |")
  {
    printf '%s\n' "# $(bin/yoke --version | sed -n 1p) on $device" "" "$(date -u '+%F %R UTC'), $(uname -srm)" ""
    printf '%s\n' "| Part | Result | Seconds |" "|---|---|---|" "${summary[@]}" ""
    cat "$scratch/parts"
  } > "$report" || failed=1
}

part Doctor 120 check_doctor
part Tests 180 check_tests
part Training 90 check_training
part Benchmark "$all_seconds" check_benchmark
echo "The report is $report" >&2
exit "$failed"
