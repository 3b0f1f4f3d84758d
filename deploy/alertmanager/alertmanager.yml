route:
  receiver: soc
  # One notification for each incident, and one for each of the detector's own faults.
  group_by: [alertname, incident]
  # Keep both below the workers' feed.min_firing.
  group_wait: 5s
  group_interval: 10s
  repeat_interval: 12h
  routes:
    # The incidents that open in a known story are one group, so a worm does not page for each host.
    - matchers: ['story=~".+"']
      group_by: [alertname, story]
      group_interval: 5m

receivers:
  # Alerts show on Alertmanager's own page. Add email_configs, slack_configs or the like to be notified.
  - name: soc
