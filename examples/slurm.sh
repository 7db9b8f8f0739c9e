#!/bin/bash
# One fit over eight GPUs on two nodes. Submit it again, unchanged, until it exits with 0.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=4
#SBATCH --mem=64G
#SBATCH --time=04:00:00

# The model, its data and the folder must be on a file system that all nodes share.
srun jaxgen fit model.toml --out run --distributed --device gpu --chains 64 --resume --max-time 225m

# A sweep suits a job array instead. Submit this line alone, with sbatch --array=1-20:
#   jaxgen sweep study.toml --out study --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT"
