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

# A run takes every core, so a second one is only started to be ready when the first ends.
concurrency:
  runs:
    max_concurrent_runs: 2

telemetry:
  enabled: false
