# Prometheus alert rules for mongobeat. docs/metrics.md describes the metrics and the scrape.
groups:
  - name: mongobeat
    rules:
      - alert: MongobeatUnreachable
        # /metrics answers 503 while MongoDB is away, and no tick is sent then either.
        expr: up{job="mongobeat"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is down, refuses the token, or cannot reach MongoDB."

      - alert: MongobeatNoLiveNode
        expr: mongobeat_live_nodes == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No beat node is live, so nothing is sent.

      - alert: MongobeatOneNodeLeft
        expr: mongobeat_live_nodes == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Only one beat node is live.

      - alert: MongobeatJobsOverdue
        expr: mongobeat_jobs{state="overdue"} > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} jobs are due and not sent. Check the broker."

      - alert: MongobeatJobsStalled
        expr: mongobeat_troubled_jobs{trouble="stalled"} > 0
        labels: { severity: critical }
        annotations:
          summary: "The runs of {{ $value }} jobs do not start. Check the workers."

      - alert: MongobeatPoolInTrouble
        # A job that waits for a slot is never overdue, stalled or late, so no other rule covers it.
        expr: mongobeat_pool_trouble == 1
        labels: { severity: critical }
        annotations:
          summary: "Ticks wait for the pool {{ $labels.pool }}, whose runs are slow or do not start."

      - alert: MongobeatJobsInvalid
        expr: mongobeat_jobs{state="invalid"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} jobs are invalid and do not run."

      - alert: MongobeatJobFailing
        expr: mongobeat_job_failing == 1 unless on (name) mongobeat_job_state{state=~"paused|orphaned"}
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The last run of {{ $labels.name }} failed."

      - alert: MongobeatJobLate
        # Also a job that waits for its last run to end, which never counts as overdue.
        expr: mongobeat_job_lateness_seconds > 900 unless on (name) mongobeat_job_state{state="orphaned"}
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.name }} is {{ $value | humanizeDuration }} late."

      - alert: MongobeatTicksMissed
        expr: increase(mongobeat_job_missed_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.name }} has missed ticks."

      # Copy this one for each job that matters. It also fires when no worker takes the messages.
      - alert: MongobeatExportStale
        expr: time() - mongobeat_job_last_success_timestamp_seconds{name="export"} > 26 * 3600
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.name }} last succeeded {{ $value | humanizeDuration }} ago."

      - alert: MongobeatSeriesTruncated
        expr: mongobeat_series_truncated == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Some jobs have no series of their own. Narrow mongobeat_metrics_prefix.
