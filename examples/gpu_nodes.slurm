#!/bin/bash
# One rank for each GPU on two nodes. This script has not been run on a cluster: adapt the names to your site's.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=00:10:00

set -e
module load openmpi cuda
source .venv/bin/activate  # made with: pip install ".[cuda12]"

export MPISHARD_DEVICE=cuda  # fail, rather than fall back to the host, if a rank has no GPU
export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
# export MPISHARD_CUDA_AWARE=1  # only for an Open MPI before version 5 that you know to be CUDA-aware

# Without --mpi, srun may start one-rank jobs. `srun --mpi=list` shows the site's choices; MPICH often needs pmi2.
srun --mpi=pmix python -m mpishard doctor
srun --mpi=pmix python examples/taylor_green.py 256
