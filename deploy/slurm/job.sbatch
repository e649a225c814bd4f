#!/bin/bash
# Runs a command on one node under a power budget:
#   BUDGET=2400W@30s sbatch --gpus=4 --time=4:00:00 job.sbatch python train.py
# WATTGATE_FLAGS adds flags, such as --cap or --config FILE.
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=2
set -euo pipefail
: "${BUDGET:?set BUDGET, such as BUDGET=2400W@30s}"
read -ra flags <<<"${WATTGATE_FLAGS:-}"

# The journal is written before every pause, so it belongs on the node's own disk.
export WATTGATE_STATE_DIR=${WATTGATE_STATE_DIR:-/var/tmp/wattgate-$UID}
# srun no longer takes this from the job.
export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK

# wattgate goes inside the step: from outside, it would pause only srun.
exec srun wattgate run --budget "$BUDGET" --out "wattgate-$SLURM_JOB_ID" "${flags[@]}" -- "$@"
