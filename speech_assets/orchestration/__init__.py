"""The Dagster layer: assets, checks, jobs, the sensor and schedules. Nothing else imports dagster."""
