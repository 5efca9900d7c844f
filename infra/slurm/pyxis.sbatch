#!/bin/bash
# Tries Pyxis alone, with the container options that Arno passes: sbatch --account=PROJECT infra/slurm/pyxis.sbatch
#SBATCH --job-name=arno-pyxis
#SBATCH --partition=xe9640
#SBATCH --gres=gpu:1
#SBATCH --time=15
#SBATCH --container-image="harbor.example.org#arno/arno:0.3.0"
#SBATCH --container-writable
#SBATCH --container-mounts=/vast/arno/public:/vast/arno/public,/vast/arno/internal:/vast/arno/internal
set -e

arno --version
mkdir -p ~/.arno ~/.triton
ls -d /vast/arno/public /vast/arno/internal
python3 -c 'import torch; print(torch.cuda.get_device_name(), torch.ones(2, device="cuda").sum().item())'
