# promtool test rules deploy/prometheus/rules.test.yml
# Each test has a service that is ill, and where it matters one beside it that only looks so.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: every worker is down, not just one
    interval: 1m
    input_series:
      - {series: 'up{job="rhowatch", instance="a"}', values: 0x10}
      - {series: 'up{job="rhowatch-spare", instance="a"}', values: 0x10}
      - {series: 'up{job="rhowatch-spare", instance="b"}', values: 1x10}
    alert_rule_test:
      - {alertname: RhowatchDown, eval_time: 4m}
      - alertname: RhowatchDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: rhowatch, severity: critical}
            exp_annotations: &down
              summary: No worker answers, so nothing is being detected.
              runbook: docs/monitoring.md#rhowatchdown

  - name: no worker is discovered at all
    alert_rule_test:
      - alertname: RhowatchDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: *down

  - name: input stops, and an idle worker beside a busy one is no fault
    interval: 1m
    input_series:
      - {series: 'rhowatch_events_total{job="rhowatch", instance="a"}', values: 0+100x20 2000x30}
      - {series: 'rhowatch_events_total{job="rhowatch", instance="b"}', values: 0x50}
    alert_rule_test:
      - {alertname: RhowatchNoInput, eval_time: 30m}
      - alertname: RhowatchNoInput
        eval_time: 37m
        exp_alerts:
          - exp_labels: {job: rhowatch, severity: critical}
            exp_annotations:
              summary: No flow has reached the detector for 15 minutes.
              runbook: docs/monitoring.md#rhowatchnoinput

  - name: lag that grows or is stuck, not lag that is being worked off
    interval: 1m
    input_series:
      - {series: 'rhowatch_lag_messages{job="rhowatch", stage="route"}', values: 0+10000x40}
      - {series: 'rhowatch_lag_messages{job="rhowatch", stage="score", shard="0"}', values: 2000x40}
      - {series: 'rhowatch_lag_messages{job="rhowatch-spare", stage="route"}', values: 900000-10000x40}
      - {series: 'rhowatch_lag_messages{job="rhowatch-spare", stage="score", shard="0"}', values: 0+1x40}
    alert_rule_test:
      - alertname: RhowatchLagGrowing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: rhowatch, stage: route, severity: warning}
            exp_annotations:
              summary: 300k messages wait for the route stage, which is not catching up.
              runbook: docs/monitoring.md#rhowatchlaggrowing
          - exp_labels: {job: rhowatch, stage: score, severity: warning}
            exp_annotations:
              summary: 2k messages wait for the score stage, which is not catching up.
              runbook: docs/monitoring.md#rhowatchlaggrowing

  - name: rejects, which skipped records do not dilute
    interval: 1m
    input_series:
      - {series: 'rhowatch_records_total{job="rhowatch", outcome="flow"}', values: 0+900x30}
      - {series: 'rhowatch_records_total{job="rhowatch", outcome="rejected"}', values: 0+100x30}
      - {series: 'rhowatch_records_total{job="rhowatch", outcome="skipped"}', values: 0+90000x30}
      - {series: 'rhowatch_records_total{job="rhowatch-spare", outcome="flow"}', values: 0+900x30}
      - {series: 'rhowatch_records_total{job="rhowatch-spare", outcome="rejected"}', values: 0+1x30}
    alert_rule_test:
      - alertname: RhowatchRejects
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: rhowatch, severity: warning}
            exp_annotations:
              summary: 10% of the input is being rejected.
              runbook: docs/monitoring.md#rhowatchrejects

  - name: a stale reference, with a week's grace for a frozen one
    interval: 1m
    input_series:
      - {series: 'rhowatch_reference_age_seconds{job="rhowatch"}', values: 25200x20}
      - {series: 'rhowatch_reference_frozen{job="rhowatch"}', values: 0x20}
      - {series: 'rhowatch_reference_age_seconds{job="rhowatch-frozen"}', values: 25200x20}
      - {series: 'rhowatch_reference_frozen{job="rhowatch-frozen"}', values: 1x20}
      - {series: 'rhowatch_reference_age_seconds{job="rhowatch-forgotten"}', values: 691200x20}
      - {series: 'rhowatch_reference_frozen{job="rhowatch-forgotten"}', values: 1x20}
    alert_rule_test:
      - alertname: RhowatchReferenceStale
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: rhowatch, severity: warning}
            exp_annotations:
              summary: The reference was last built 7h 0m 0s of traffic ago.
              runbook: docs/monitoring.md#rhowatchreferencestale
          - exp_labels: {job: rhowatch-forgotten, severity: warning}
            exp_annotations:
              summary: The reference was last built 8d 0h 0m 0s of traffic ago.
              runbook: docs/monitoring.md#rhowatchreferencestale

  - name: a flag rate that stays high, not one that is low
    interval: 1m
    input_series:
      - {series: 'rhowatch_flag_rate{job="rhowatch"}', values: 0.05x70}
      - {series: 'rhowatch_flag_rate_target{job="rhowatch"}', values: 0.01x70}
      - {series: 'rhowatch_flag_rate{job="rhowatch-quiet"}', values: 0x70}
      - {series: 'rhowatch_flag_rate_target{job="rhowatch-quiet"}', values: 0.01x70}
    alert_rule_test:
      - {alertname: RhowatchFlagRateAdrift, eval_time: 50m}
      - alertname: RhowatchFlagRateAdrift
        eval_time: 65m
        exp_alerts:
          - exp_labels: {job: rhowatch, severity: warning}
            exp_annotations:
              summary: The flag rate is 5.0 times its target.
              runbook: docs/monitoring.md#rhowatchflagrateadrift

  - name: evictions that go on, not a shard that arrives with old ones
    interval: 1m
    input_series:
      - {series: 'rhowatch_evicted_total{job="rhowatch", shard="0"}', values: 0+50x50}
      - {series: 'rhowatch_evicted_total{job="rhowatch-spare", shard="0"}', values: _ _ _ 7000x47}
    alert_rule_test:
      - alertname: RhowatchEvictions
        eval_time: 45m
        exp_alerts:
          - exp_labels: {job: rhowatch, severity: warning}
            exp_annotations:
              summary: Hosts are being dropped from memory to make room.
              runbook: docs/monitoring.md#rhowatchevictions

  - name: hosts that go on waiting for an incident
    interval: 1m
    input_series:
      - {series: 'rhowatch_unraised{job="rhowatch", shard="0"}', values: 0 0 30x10}
      - {series: 'rhowatch_unraised{job="rhowatch", shard="1"}', values: 0 0 12x10}
      - {series: 'rhowatch_unraised{job="rhowatch-spare", shard="0"}', values: 0 0 5 0x9}
    alert_rule_test:
      - {alertname: RhowatchIncidentsFull, eval_time: 5m}
      - alertname: RhowatchIncidentsFull
        eval_time: 9m
        exp_alerts:
          - exp_labels: {job: rhowatch, severity: critical}
            exp_annotations:
              summary: Too many incidents are open, and 42 more cannot be raised.
              runbook: docs/monitoring.md#rhowatchincidentsfull

  - name: one dead sensor of three, of which another sends its log once an hour
    interval: 1m
    input_series:
      - {series: 'rhowatch_sensor_silent_seconds{job="rhowatch", sensor="core"}', values: 0x180}
      - {series: 'rhowatch_sensor_records_total{job="rhowatch", sensor="core"}', values: 0+100x180}
      - {series: 'rhowatch_sensor_silent_seconds{job="rhowatch", sensor="dmz"}', values: 0x129 0+60x50}
      - {series: 'rhowatch_sensor_records_total{job="rhowatch", sensor="dmz"}', values: 0+100x129 13000x50}
      - {series: 'rhowatch_sensor_silent_seconds{job="rhowatch", sensor="branch"}', values: 0+60x59 0+60x59 0+60x59}
      - {series: 'rhowatch_sensor_records_total{job="rhowatch", sensor="branch"}', values: 10x59 20x59 30x59}
    alert_rule_test:
      - {alertname: RhowatchSensorSilent, eval_time: 115m}
      - alertname: RhowatchSensorSilent
        eval_time: 170m
        exp_alerts:
          - exp_labels: {job: rhowatch, sensor: dmz, severity: critical}
            exp_annotations:
              summary: The sensor dmz has sent nothing for 40m 0s, while others have.
              runbook: docs/monitoring.md#rhowatchsensorsilent

  - name: a sensor whose clock is behind
    interval: 1m
    input_series:
      - {series: 'rhowatch_sensor_offset_seconds{job="rhowatch", sensor="core"}', values: -15x40}
      - {series: 'rhowatch_sensor_offset_seconds{job="rhowatch", sensor="dmz"}', values: -7200x40}
    alert_rule_test:
      - {alertname: RhowatchSensorClock, eval_time: 20m}
      - alertname: RhowatchSensorClock
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: rhowatch, sensor: dmz, severity: warning}
            exp_annotations:
              summary: The times of the sensor dmz are 2h 0m 0s off.
              runbook: docs/monitoring.md#rhowatchsensorclock

  - name: a feed of indicators that stays down, and one that fails briefly
    interval: 1m
    input_series:
      - {series: 'rhowatch_indicator_source_failing{job="rhowatch", source="opencti"}', values: 0 1x20}
      - {series: 'rhowatch_indicator_source_failing{job="rhowatch", source="misp"}', values: 0 1x3 0x16}
    alert_rule_test:
      - {alertname: RhowatchIndicatorsFailing, eval_time: 4m}
      - alertname: RhowatchIndicatorsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: rhowatch, source: opencti, severity: warning}
            exp_annotations:
              summary: The indicators from opencti cannot be brought up to date.
              runbook: docs/monitoring.md#rhowatchindicatorsfailing

  - name: a receiver that is down or refuses
    interval: 1m
    input_series:
      - {series: 'rhowatch_delivery_wait_seconds{job="rhowatch", receiver="alertmanager"}', values: 0+60x10}
      - series: 'rhowatch_deliveries_total{job="rhowatch", receiver="webhook", outcome="refused"}'
        values: 0x5 1x5
    alert_rule_test:
      - {alertname: RhowatchDeliveryFailing, eval_time: 4m}
      - alertname: RhowatchDeliveryFailing
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: rhowatch, receiver: alertmanager, severity: critical}
            exp_annotations:
              summary: Incidents are not reaching the receiver alertmanager.
              runbook: docs/monitoring.md#rhowatchdeliveryfailing
          - exp_labels: {job: rhowatch, receiver: webhook, severity: critical}
            exp_annotations:
              summary: Incidents are not reaching the receiver webhook.
              runbook: docs/monitoring.md#rhowatchdeliveryfailing

  - name: ε that has grown threefold, and ε that wanders
    interval: 5m
    input_series:
      - {series: 'rhowatch_epsilon{job="rhowatch"}', values: 0.1x12 0.4x24}
      - {series: 'rhowatch_epsilon{job="rhowatch-well"}', values: 0.1x12 0.2x24}
    alert_rule_test:
      - {alertname: RhowatchEpsilonGrown, eval_time: 90m}
      - alertname: RhowatchEpsilonGrown
        eval_time: 150m
        exp_alerts:
          - exp_labels: {job: rhowatch, severity: warning}
            exp_annotations:
              summary: 'ε is over three times its least of the last day, so less is flagged.'
              runbook: docs/monitoring.md#rhowatchepsilongrown

  - name: names that stop, beside names that go on and a sensor that never had any
    interval: 5m
    input_series:
      - {series: 'rhowatch_skipped_total{job="rhowatch", reason="name"}', values: 0+500x12 6000x24}
      - {series: 'rhowatch_skipped_total{job="rhowatch-well", reason="name"}', values: 0+500x36}
      - {series: 'rhowatch_skipped_total{job="rhowatch-nameless", reason="name"}', values: 0x36}
      - {series: 'rhowatch_events_total{job="rhowatch"}', values: 0+900x36}
      - {series: 'rhowatch_events_total{job="rhowatch-well"}', values: 0+900x36}
      - {series: 'rhowatch_events_total{job="rhowatch-nameless"}', values: 0+900x36}
    alert_rule_test:
      - {alertname: RhowatchNamesStopped, eval_time: 100m}
      - alertname: RhowatchNamesStopped
        eval_time: 150m
        exp_alerts:
          - exp_labels: {job: rhowatch, severity: warning}
            exp_annotations:
              summary: Flows still come, but no DNS, TLS, HTTP or DHCP record has for over an hour.
              runbook: docs/monitoring.md#rhowatchnamesstopped

  - name: a disk that stays full, and one that was full for a moment
    interval: 1m
    input_series:
      - {series: 'rhowatch_blocked_seconds{job="rhowatch"}', values: 0 0+60x9}
      - {series: 'rhowatch_blocked_seconds{job="rhowatch-well"}', values: 0 0 0 0 0 20 0x4}
    alert_rule_test:
      - {alertname: RhowatchBlocked, eval_time: 1m}
      - alertname: RhowatchBlocked
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: rhowatch, severity: critical}
            exp_annotations:
              summary: The state or an output cannot be written, so nothing is being detected.
              runbook: docs/monitoring.md#rhowatchblocked

  - name: snapshots that keep failing
    interval: 1m
    input_series:
      - {series: 'rhowatch_unsaved_seconds{job="rhowatch"}', values: 0+60x20}
      - {series: 'rhowatch_unsaved_seconds{job="rhowatch-well"}', values: 0x20}
    alert_rule_test:
      - {alertname: RhowatchUnsaved, eval_time: 9m}
      - alertname: RhowatchUnsaved
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: rhowatch, severity: warning}
            exp_annotations:
              summary: No snapshot or history has been written for 10 minutes, for want of room.
              runbook: docs/monitoring.md#rhowatchunsaved

  - name: a file that stays unreadable, and one that was still being copied
    interval: 1m
    input_series:
      - {series: 'rhowatch_unreadable_files{job="rhowatch"}', values: 1x20}
      - {series: 'rhowatch_unreadable_files{job="rhowatch-well"}', values: 1x3 0x17}
    alert_rule_test:
      - {alertname: RhowatchFilesUnreadable, eval_time: 10m}
      - alertname: RhowatchFilesUnreadable
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: rhowatch, severity: warning}
            exp_annotations:
              summary: Files that are followed cannot be read.
              runbook: docs/monitoring.md#rhowatchfilesunreadable

  - name: logs that outgrow their reader, and a backlog that is being worked off
    interval: 1m
    input_series:
      - {series: 'rhowatch_unread_bytes{job="rhowatch"}', values: 200000000+1000000x40}
      - {series: 'rhowatch_unread_bytes{job="rhowatch-well"}', values: 900000000-1000000x40}
    alert_rule_test:
      - {alertname: RhowatchFilesBehind, eval_time: 20m}
      - alertname: RhowatchFilesBehind
        eval_time: 27m
        exp_alerts:
          - exp_labels: {job: rhowatch, severity: warning}
            exp_annotations:
              summary: The logs grow faster than they are read.
              runbook: docs/monitoring.md#rhowatchfilesbehind
