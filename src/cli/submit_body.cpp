#include "cli/submit_script.h"

namespace yoke {

const std::string_view batch_script_body = R"bash(
job=$SLURM_JOB_ID
restarts=${SLURM_RESTART_COUNT:-0}
predecessor=${1:-}
folder=$out/slurm
yoke_settings=$folder/settings.yaml
launch_pid='' stopping=''

say() { echo "yoke submit: $(date '+%F %T'), job $SLURM_JOB_ID: $*" >&2; }
# Slurm's SIGTERM goes to every process of the script, and must not cut one of these short.
shielded() (trap '' TERM USR1 && "$@")

find_progress() {
  local path step
  # DPO scores its pairs before it has a step to save, and that may take several launches.
  scored=$(shielded stat -c %s "$out/reference.bin" 2> /dev/null) || scored=0
  newest=0
  for path in "$out"/checkpoints/step-*; do
    step=${path##*/step-}
    if [[ $step =~ ^[1-9][0-9]*$ ]] && ((step > newest)); then newest=$step; fi
  done
}

# The state passes from launch to launch: the step that the last began at, how many in a row began there, the
# job that waits for this one, whether the run is to be launched no more, and the bytes of DPO's scores then.
began_at=0 idle=0 successor=none ended=no had_scored=0
write_state() {
  echo "1 $job $began_at $idle $successor $ended $had_scored" > "$folder/state.new" &&
    mv -f "$folder"/state{.new,}
}
read_state() {
  local version writer rest
  [[ -f $folder/state ]] && read -r version writer rest < "$folder/state" || return 0
  # A job that was submitted by hand begins anew.
  [[ $version == 1 && ($writer == "$job" || -n $predecessor) ]] || return 0
  read -r began_at idle successor ended had_scored <<< "$rest"
  [[ $writer == "$job" ]] || successor=none
}

ask_about() { facts=$(shielded scontrol show job "$1" 2> /dev/null); }
fact() { [[ $facts =~ $'\n '+([A-Za-z]+=[^[:space:]]*\ )*$1=([^[:space:]]*) ]] && echo "${BASH_REMATCH[2]}"; }

# What Slurm has done with this job. While its processes end, its state is COMPLETING whatever the cause.
fate() {
  ask_about "$job" || { echo unknown && return; }
  if (($(fact Restarts || echo 0) > restarts)); then echo requeued && return; fi
  case $(fact JobState),$(fact Reason),$(fact PreemptTime) in
    CANCELLED,*) echo cancelled ;;
    TIMEOUT,* | NODE_FAIL,* | PREEMPTED,*) echo evicted ;;
    COMPLETING,TimeLimit,* | COMPLETING,NodeDown,* | COMPLETING,*,*[0-9]*) echo evicted ;;
    COMPLETING,*) echo cancelled ;;
    *) echo running ;;
  esac
}

# The state comes first: a launch that starts all the same reads it, and leaves.
end_run() {
  [[ $ended == no ]] || return 0
  say "$1"
  ended=yes
  shielded write_state
  [[ $successor == none ]] || shielded scancel "$successor"
  [[ $(fate) != requeued ]] || shielded scancel "$job"
}

end_if_no_use() {
  if ((newest > began_at || scored > had_scored)); then idle=0; fi
  if [[ -n $stop_at_step ]] && ((newest >= stop_at_step)); then
    end_run "the run has reached stop.at_step. yoke submit goes on from step $newest."
  elif ((idle >= tries)); then
    end_run "giving up at step $newest: $idle launches in a row saved nothing. Mend the cause, and submit again."
  fi
}

# One assignment, so that no signal finds a job queued but not yet noted.
chain() {
  successor=$(
    trap '' TERM USR1
    cd "$submitted_from" 2> /dev/null
    unset SLURM_RESTART_COUNT
    answer=$(sbatch --parsable "${sbatch_flags[@]}" "--dependency=afterany:$job" "$folder/job.sh" "$job")
    if [[ $answer =~ ([0-9]+)(;[^[:space:]]*)?$ ]]; then echo "${BASH_REMATCH[1]}"; else echo none; fi
  )
  [[ $successor != none ]] || return
  shielded write_state
  say "job $successor will follow this one, unless the run ends."
}

# Sees to it that another launch follows, unless the job was cancelled. Slurm would requeue even such a job;
# `Incomplete` keeps it from that if scancel comes between the question and the request.
go_on() {
  [[ $ended == no ]] || return 0
  local request=(requeue Incomplete)
  case $(fate) in
    cancelled) end_run "the job was cancelled. yoke submit goes on from the newest checkpoint."; return 0 ;;
    requeued) return 0 ;;
    evicted) request=(requeue) ;;
  esac
  [[ $successor == none ]] || return 0
  if [[ $restart != chain ]] && shielded scontrol "${request[@]}" "$job"; then
    say "requeued."
  else
    [[ $restart != requeue ]] && chain
  fi
}

stop_ranks() {
  stopping=yes
  [[ -z $launch_pid ]] || kill -USR1 "$launch_pid" 2> /dev/null
}

# SIGKILL may come before the ranks have ended, so the next launch is settled at once. Slurm holds it back
# until they are gone. A job that still runs is not requeued here, since that would cut short its time to save.
on_termination() {
  trap '' TERM
  stop_ranks
  [[ $(fate) == running ]] || go_on
}

# srun returns 0 when it loses a node. If the run is done after all, the next launch says so.
is_cut_short() {
  local steps
  steps=$(sed -n 's/^steps: \([0-9]*\)$/\1/p' "$out/run.yaml" 2> /dev/null)
  ((newest < ${steps:-1})) || [[ $(fate) == evicted || $(fate) == requeued ]]
}

# The MPI is asked where it will run: after submit.setup, and inside submit.wrapper.
mpi_flag() {
  local kinds kind offered
  [[ -z ${SLURM_MPI_TYPE:-} && ${SLURM_NTASKS:-${SLURM_JOB_NUM_NODES:-}} != 1 ]] || return 0
  kinds=$(eval "$yoke_wrapper"' "$yoke_program" mpi-kinds' | tail -n 1)
  offered=$(srun --mpi=list 2>&1)
  for kind in $kinds; do
    if grep -qwF -e "$kind" <<< "$offered"; then echo "--mpi=$kind" && return; fi
  done
}

# In a shell of its own, so that submit.setup changes nothing here.
launch() {
  trap 'say "submit.setup did not finish."; exit 1' EXIT
  set -e
  eval "$yoke_setup"
  set +e
  trap - EXIT
  if [[ -z $yoke_launcher ]]; then
    # --kill-on-bad-exit would kill the ranks that are about to exit with 75 or 2 as well, and hide that status.
    yoke_launcher="srun $(mpi_flag) --export=ALL --kill-on-bad-exit=0 --wait=30"
    yoke_launcher+=${SLURM_CPUS_PER_TASK:+ --cpus-per-task=$SLURM_CPUS_PER_TASK}
  fi
  eval "exec $yoke_launcher $yoke_wrapper"' "$yoke_program" train "$yoke_settings"'
}

mkdir -p "$folder" || exit 1
read_state
if [[ $ended == yes ]]; then say "the run has ended. yoke submit starts it again." && exit 0; fi
trap stop_ranks USR1
trap on_termination TERM
cmp -s "$0" "$folder/job.sh" || [[ -n $predecessor ]] || cp "$0" "$folder/job.sh"

if [[ -n $predecessor ]] && ask_about "$predecessor" && [[ $(fact JobState) == CANCELLED ]]; then
  end_run "job $predecessor was cancelled. yoke submit goes on from the newest checkpoint."
fi
find_progress
end_if_no_use
[[ $ended == no ]] || exit $((idle >= tries))
# Counted now, because a launch can die without a last word.
began_at=$newest had_scored=$scored idle=$((idle + 1))
shielded write_state || exit 1
say "launching from step $began_at on ${SLURM_JOB_NODELIST:-this node}."

# A lost node takes this script with it. Slurm then requeues the job if it may; if not, one must be waiting.
if [[ $restart == auto ]] && ask_about "$job" && [[ $(fact Requeue) == 0 ]]; then restart=chain; fi
if [[ $restart == chain && $successor == none && $ended == no ]]; then chain; fi
# A shared file system takes a while to free the lock of a lost node.
[[ ! -e $out/.lock || -n $stopping ]] || flock --wait 300 "$out/.lock" true 2> /dev/null

status=75
printf '%s\n' "${settings[@]}" > "$yoke_settings" || exit 1
if [[ -z $stopping ]]; then
  launch &
  launch_pid=$!
  [[ -z $stopping ]] || stop_ranks
  # A signal ends `wait` early. Once the launch has ended, `wait` repeats its status.
  while kill -0 "$launch_pid" 2> /dev/null; do wait "$launch_pid"; done
  trap '' TERM USR1
  wait "$launch_pid"
  status=$?
fi
trap '' TERM USR1

find_progress
if ((status == 0)) && is_cut_short; then status=1; fi
case $status in
  0) end_run "the run is done." ;;
  2) end_run "the settings or the input were refused. Mend them, and submit again." ;;
  *) say "the launch ended with status $status, and the run is at step $newest." && end_if_no_use ;;
esac
for ((patience = 20; patience > 0; --patience)); do
  if go_on; then break; fi
  if [[ $(fate) != unknown ]] || ((patience == 1)); then
    say "Slurm takes no further launch with submit.restart=$restart. Submit the run again."
    exit 1
  fi
  sleep 15
done
# The time limit may have come between the question and the request.
[[ $(fate) != evicted ]] || go_on
exit "$status"
)bash";

}  // namespace yoke
