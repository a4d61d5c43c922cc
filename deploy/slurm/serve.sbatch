#!/bin/bash
# One replica as a Slurm job, with a task for each rank:
#
#   sbatch --nodes 2 --ntasks-per-node 16 serve.sbatch /models/k31 --device ascend --tp 32 --ep 32
#   scancel --batch --signal TERM JOB    # drains it; plain scancel gives replies two seconds at most
#
# It listens on the job's first node. cairn and cairn-mpirun must be on PATH on every node, and CAIRN_API_KEY in
# the environment; on Ascend, also what CANN's set_env.sh sets. Add your site's partition, time and --gres.
#
#SBATCH --job-name=cairn
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --no-requeue
# Ten minutes before the time limit, this script alone gets SIGTERM. Slurm may be a minute early, never late.
#SBATCH --signal=B:TERM@600
set -eu

if [ $# -eq 0 ]; then
    echo "usage: sbatch [OPTION...] serve.sbatch MODEL [FLAG...]" >&2
    exit 2
fi
serve=(cairn serve --host 0.0.0.0 --drain-timeout 540 "$@")

# On one node, cairn starts its ranks itself.
if [ "${SLURM_JOB_NUM_NODES:?run this with sbatch}" -eq 1 ]; then
    exec "${serve[@]}"
fi
exec cairn-mpirun -n "${SLURM_NTASKS:?give sbatch --ntasks-per-node}" -- "${serve[@]}"
