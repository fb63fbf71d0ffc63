route:
  receiver: facility
  group_by: [instrument, alertname, rule]
  group_wait: 20s
  group_interval: 5m
  repeat_interval: 12h

# As it stands, alerts show on Alertmanager's page and go nowhere else. Add email_configs, slack_configs or the like.
receivers:
  - name: facility
