# Dagster's instance. The UI and `speech-assets build` share the history that is kept here.
storage:
  sqlite:
    base_dir: .speech_assets/dagster

local_artifact_storage:
  module: dagster._core.storage.root
  class: LocalArtifactStorage
  config:
    base_dir: .speech_assets/dagster

# Capturing a step's output would take the terminal from the progress display.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

# A stage takes every core, and waits for any other. These limits keep waiting runs from holding memory,
# and leave room for a `why`.
concurrency:
  runs:
    max_concurrent_runs: 5
    tag_concurrency_limits:
      - {key: speech_assets/refresh, limit: 1}
      - {key: dagster/backfill, limit: 1}

run_queue:
  dequeue_interval_seconds: 1

# Ends runs that never start, or never answer a cancellation.
run_monitoring:
  enabled: true

nux:
  enabled: false

telemetry:
  enabled: false
