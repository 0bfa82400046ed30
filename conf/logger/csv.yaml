# Only logs/metrics.csv, which is always written.
name: csv
