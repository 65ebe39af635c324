#!/usr/bin/env bash
# Keeps a real Slurm running, and leaves in $1 commands that reach it from outside its
# namespaces. The file "ready" comes last.
out=$1
# shellcheck source=integration/testdata/slurm-start.sh
source "$(dirname "$0")/slurm-start.sh"

# /proc is the outer one, so this is the id that the test sees.
read -r outer _ </proc/self/stat
for name in sacct sacctmgr sbatch scancel scontrol slurmctld slurmdbd squeue sreport; do
  printf '#!/bin/sh\nSLURM_CONF=%s exec nsenter --target %s --net --uts --pid %s "$@"\n' "$SLURM_CONF" "$outer" "$(command -v $name)" >"$out/$name"
  chmod +x "$out/$name"
done
touch "$out/ready"
sleep infinity
