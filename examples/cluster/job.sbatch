#!/bin/bash
# Runs a program with one PE for each GPU on two nodes:
#
#   sbatch job.sbatch ./jacobi
#
#SBATCH --job-name=symheap
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
# One core for the program, and one for the thread that drives the network.
#SBATCH --cpus-per-task=2
#SBATCH --time=10

# Each PE must see all GPUs of its node to map its peers' heaps, so there is no --gpus-per-task.
# Where `srun --mpi=list` has no pmix, --mpi=pmi2 works as well.
srun --mpi=pmix --cpus-per-task="$SLURM_CPUS_PER_TASK" "$@"
