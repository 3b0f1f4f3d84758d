# The detector's own health. Incidents do not pass through Prometheus: workers send them to Alertmanager.
# Each service needs a job name of its own that starts with "rhowatch".
groups:
  - name: rhowatch
    rules:
      - alert: RhowatchDown
        expr: max by (job) (up{job=~"rhowatch.*"}) == 0 or absent(up{job=~"rhowatch.*"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No worker answers, so nothing is being detected.
          runbook: docs/monitoring.md#rhowatchdown

      - alert: RhowatchNoInput
        expr: sum by (job) (rate(rhowatch_events_total[10m])) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No flow has reached the detector for 15 minutes.
          runbook: docs/monitoring.md#rhowatchnoinput

      - alert: RhowatchSensorSilent
        # A sensor that is often quiet, or sends its log once an hour, must be silent for twice as long as it
        # has been in the last day.
        expr: |
          max by (job, sensor) (rhowatch_sensor_silent_seconds) > 900
          unless max by (job, sensor) (rhowatch_sensor_silent_seconds) <= 2 * max by (job, sensor) (
            max_over_time(
              (rhowatch_sensor_silent_seconds offset 1m and delta(rhowatch_sensor_records_total[2m]) > 0)[1d:1m]
            )
          )
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The sensor {{ $labels.sensor }} has sent nothing for {{ $value | humanizeDuration }}, while others have."
          runbook: docs/monitoring.md#rhowatchsensorsilent

      - alert: RhowatchSensorClock
        expr: max by (job, sensor) (abs(rhowatch_sensor_offset_seconds)) > 1800
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "The times of the sensor {{ $labels.sensor }} are {{ $value | humanizeDuration }} off."
          runbook: docs/monitoring.md#rhowatchsensorclock

      - alert: RhowatchLagGrowing
        # The floors keep a backlog that comes and goes from counting. A message for a shard holds many flows.
        expr: |
          (
            sum by (job, stage) (rhowatch_lag_messages{stage="route"}) > 10000
            or sum by (job, stage) (rhowatch_lag_messages{stage="score"}) > 1000
          )
          and sum by (job, stage) (rhowatch_lag_messages) >= sum by (job, stage) (rhowatch_lag_messages offset 10m)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanize }} messages wait for the {{ $labels.stage }} stage, which is not catching up."
          runbook: docs/monitoring.md#rhowatchlaggrowing

      - alert: RhowatchRejects
        expr: |
          sum by (job) (rate(rhowatch_records_total{outcome="rejected"}[10m]))
            / sum by (job) (rate(rhowatch_records_total{outcome!="skipped"}[10m])) > 0.01
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the input is being rejected."
          runbook: docs/monitoring.md#rhowatchrejects

      - alert: RhowatchReferenceStale
        expr: |
          max by (job) (rhowatch_reference_age_seconds) > 6 * 3600
          unless max by (job) (rhowatch_reference_frozen) == 1
          or max by (job) (rhowatch_reference_age_seconds) > 7 * 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The reference was last built {{ $value | humanizeDuration }} of traffic ago."
          runbook: docs/monitoring.md#rhowatchreferencestale

      - alert: RhowatchFlagRateAdrift
        # Only upwards: on a quiet network ε rests on its floor, and the rate is rightly below its target.
        expr: max by (job) (rhowatch_flag_rate / rhowatch_flag_rate_target) > 3
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: 'The flag rate is {{ $value | printf "%.1f" }} times its target.'
          runbook: docs/monitoring.md#rhowatchflagrateadrift

      - alert: RhowatchEvictions
        expr: sum by (job) (rate(rhowatch_evicted_total[10m])) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Hosts are being dropped from memory to make room.
          runbook: docs/monitoring.md#rhowatchevictions

      - alert: RhowatchIncidentsFull
        expr: sum by (job) (rhowatch_unraised) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Too many incidents are open, and {{ $value }} more cannot be raised."
          runbook: docs/monitoring.md#rhowatchincidentsfull

      - alert: RhowatchIndicatorsFailing
        expr: max by (job, source) (rhowatch_indicator_source_failing) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The indicators from {{ $labels.source }} cannot be brought up to date."
          runbook: docs/monitoring.md#rhowatchindicatorsfailing

      - alert: RhowatchDeliveryFailing
        expr: |
          max by (job, receiver) (rhowatch_delivery_wait_seconds) > 300
          or sum by (job, receiver) (increase(rhowatch_deliveries_total{outcome="refused"}[30m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "Incidents are not reaching the receiver {{ $labels.receiver }}."
          runbook: docs/monitoring.md#rhowatchdeliveryfailing

      - alert: RhowatchEpsilonGrown
        expr: max by (job) (rhowatch_epsilon) > 3 * max by (job) (min_over_time(rhowatch_epsilon[1d]))
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: 'ε is over three times its least of the last day, so less is flagged.'
          runbook: docs/monitoring.md#rhowatchepsilongrown

      - alert: RhowatchNamesStopped
        # Only where names came in the last day, and flows go on.
        expr: |
          sum by (job) (increase(rhowatch_skipped_total{reason="name"}[1h])) == 0
          and sum by (job) (increase(rhowatch_skipped_total{reason="name"}[1d])) > 1000
          and sum by (job) (increase(rhowatch_events_total[30m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Flows still come, but no DNS, TLS, HTTP or DHCP record has for over an hour.
          runbook: docs/monitoring.md#rhowatchnamesstopped

      - alert: RhowatchBlocked
        expr: max by (job) (rhowatch_blocked_seconds) > 60
        labels:
          severity: critical
        annotations:
          summary: The state or an output cannot be written, so nothing is being detected.
          runbook: docs/monitoring.md#rhowatchblocked

      - alert: RhowatchUnsaved
        expr: max by (job) (rhowatch_unsaved_seconds) > 600
        labels:
          severity: warning
        annotations:
          summary: No snapshot or history has been written for 10 minutes, for want of room.
          runbook: docs/monitoring.md#rhowatchunsaved

      - alert: RhowatchFilesUnreadable
        expr: max by (job) (rhowatch_unreadable_files) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Files that are followed cannot be read.
          runbook: docs/monitoring.md#rhowatchfilesunreadable

      - alert: RhowatchFilesBehind
        expr: |
          max by (job) (rhowatch_unread_bytes) > 100e6
          and max by (job) (rhowatch_unread_bytes) >= max by (job) (rhowatch_unread_bytes offset 10m)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The logs grow faster than they are read.
          runbook: docs/monitoring.md#rhowatchfilesbehind
