# Slurm, through three shell commands. For another scheduler, replace them with its own.
# Snakemake's Slurm plugin is not used: it never ends on "CANCELLED by 1000" or on "PREEMPTED".

executor: cluster-generic

# Submits the script that is appended as its last argument, and prints the job's ID alone.
# The job needs the submitting shell's environment. Memory is in MB, run time in minutes.
# Add your --account and --partition here, or export SBATCH_ACCOUNT and SBATCH_PARTITION.
cluster-generic-submit-cmd: >-
  mkdir -p .snakemake/cluster_logs &&
  sbatch --parsable --no-requeue --job-name={rule} --output=.snakemake/cluster_logs/%j.log
  --cpus-per-task={threads} --mem={resources.mem_mb} --time={resources.runtime}

# Prints "running", "success" or "failed" for the job ID that is appended.
# It is inline because Snakemake does not quote the path of a script.
cluster-generic-status-cmd: |-
  query_queue() { squeue --noheader --states=all --format=%T --jobs="$1"; }
  query_accounting() { sacct --noheader --allocations --parsable2 --format=State --jobs="$1"; }
  print_status() {
    job_id=${1%%;*}
    if ! queue_state=$(query_queue "$job_id" 2>/dev/null); then
      # Any other error is transient, such as a timeout of the controller.
      query_queue "$job_id" 2>&1 | grep -q "Invalid job id" || queue_state=UNKNOWN
    fi
    job_state=${queue_state:-$(query_accounting "$job_id" 2>/dev/null)}
    case $job_state in
      BOOT_FAIL* | CANCELLED* | DEADLINE* | FAILED* | NODE_FAIL* | OUT_OF_MEMORY* | PREEMPTED* \
        | REVOKED* | SPECIAL_EXIT* | TIMEOUT*)
        echo "Cluster job $job_id ended as $job_state." >&2
        echo failed ;;
      COMPLETED*) echo success ;;
      # A job that has left the queue has ended. Snakemake then checks that its outputs exist.
      *) [ -n "$queue_state" ] && echo running || echo success ;;
    esac
  }
  print_status

cluster-generic-cancel-cmd: scancel

jobs: 100
# Downloads, tables and figures stay on the submitting host, within these cores.
local-cores: 2
# Each retry requests twice the memory and time.
retries: 2
keep-going: true
rerun-incomplete: true
latency-wait: 60
