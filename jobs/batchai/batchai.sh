# What Azure Batch AI gave each process, rebuilt from what Azure ML gives it. Source this file from bash.

batchai_root=${TMPDIR:-/tmp}/batchai
batchai_job=${MLFLOW_RUN_ID:-job}

export AZ_BATCHAI_MOUNT_ROOT=$batchai_root/mounts/$batchai_job/cluster
export AZ_BATCHAI_JOB_MOUNT_ROOT=$batchai_root/mounts/$batchai_job/job
export AZ_BATCHAI_JOB_TEMP_DIR=$batchai_root/jobs
export AZ_BATCHAI_JOB_TEMP=$AZ_BATCHAI_JOB_TEMP_DIR/$batchai_job
export AZ_BATCHAI_SHARED_JOB_TEMP=$AZ_BATCHAI_JOB_TEMP/shared  # A job on several nodes points this at storage.
export AZ_BATCHAI_STDOUTERR_DIR=$PWD/logs  # Azure ML uploads this folder while the job runs.
mkdir -p "$AZ_BATCHAI_SHARED_JOB_TEMP" "$AZ_BATCHAI_STDOUTERR_DIR" || exit

export AZ_BATCHAI_NUM_GPUS=$(nvidia-smi -L 2>/dev/null | grep -c ^GPU)
export AZ_BATCHAI_TASK_INDEX=${OMPI_COMM_WORLD_RANK:-${RANK:-0}}
# Batch AI's processes met in a file on NFS, which needs locks. Mounts have none, so they meet at the first node.
export AZ_BATCHAI_PYTORCH_INIT_METHOD=tcp://${MASTER_ADDR:-${AZ_BATCHAI_MPI_MASTER_NODE:-127.0.0.1}}:${MASTER_PORT:-29500}

# Azure ML does not promise a list of the job's nodes. Without one, this names only the node that it is on.
export AZ_BATCHAI_MPI_HOST_FILE=$AZ_BATCHAI_JOB_TEMP/hostfile
batchai_hosts=${AZ_BATCH_HOST_LIST:-localhost}
printf "%s slots=$((AZ_BATCHAI_NUM_GPUS ? AZ_BATCHAI_NUM_GPUS : 1))\n" ${batchai_hosts//,/ } > "$batchai_root/hosts.$$"
mv "$batchai_root/hosts.$$" "$AZ_BATCHAI_MPI_HOST_FILE"

# TensorFlow's hosts, and this process's role: master (the first worker), worker or ps.
batchai_role=master
batchai_tf() {
  local config=${TF_CONFIG//[\"[:space:]]/}
  [[ $config =~ $1 ]] && echo "${BASH_REMATCH[1]}"
}
if [ -n "${TF_CONFIG:-}" ]; then
  export AZ_BATCHAI_WORKER_HOSTS=$(batchai_tf 'worker:\[([^]]*)')
  export AZ_BATCHAI_PS_HOSTS=$(batchai_tf 'ps:\[([^]]*)')
  export AZ_BATCHAI_TASK_INDEX=$(batchai_tf 'index:([0-9]+)')
  batchai_role=$(batchai_tf 'type:([a-z]+)')
  [ "$batchai_role $AZ_BATCHAI_TASK_INDEX" != "worker 0" ] || batchai_role=master
fi

# batchai_mount PATH FOLDER: show FOLDER at PATH. All the processes of a node do so at once, and one of them wins.
batchai_mount() {
  mkdir -p "${1%/*}" && { ln -sn "$2" "$1" 2>/dev/null || [ -L "$1" ]; } && return
  echo "cannot show $2 at $1" >&2
  exit 1
}

# A container runs as root, and seldom has the sudo that a virtual machine's set-up used.
if ! command -v sudo >/dev/null; then
  sudo() {
    while [[ $1 == -[EHn] ]]; do shift; done
    env "$@"
  }
  export -f sudo
fi
