rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: A daemon that goes down keeps its name, and one never seen has its address
    interval: 1m
    input_series:
      - {series: 'up{job="cellvigil-a", instance="a:8750"}', values: 1x4 0x200}
      - {series: 'cellvigil_info{job="cellvigil-a", instance="a:8750", instrument="Ti2"}', values: 1x4 stale}
      - {series: 'up{job="cellvigil-b", instance="b:8750"}', values: 0x9 1x200}
      - {series: 'up{job="printer", instance="c:9100"}', values: 0x200}
    alert_rule_test:
      - {eval_time: 1m, alertname: CellvigilDown, exp_alerts: []}
      - eval_time: 6m
        alertname: CellvigilDown
        exp_alerts:
          - exp_labels: {severity: critical, job: cellvigil-b, instance: "b:8750", instrument: "b:8750"}
            exp_annotations: {summary: "cellvigil on b:8750 does not answer, or refuses the token."}
      - eval_time: 3h
        alertname: CellvigilDown
        exp_alerts:
          - exp_labels: {severity: critical, job: cellvigil-a, instance: "a:8750", instrument: Ti2}
            exp_annotations: {summary: "cellvigil on Ti2 does not answer, or refuses the token."}

  - name: A restart under a new name raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="cellvigil", instance="a"}', values: 1 1 0 1x9}
      - {series: 'cellvigil_info{job="cellvigil", instance="a", instrument="old"}', values: 1 1 stale}
      - {series: 'cellvigil_info{job="cellvigil", instance="a", instrument="new"}', values: _ _ _ 1x9}
    alert_rule_test:
      - {eval_time: 4m, alertname: CellvigilDown, exp_alerts: []}
    promql_expr_test:
      - expr: cellvigil:instrument
        eval_time: 4m
        exp_samples: [{labels: 'cellvigil:instrument{job="cellvigil", instance="a", instrument="new"}', value: 1}]

  - name: Each of the daemon's alerts becomes one alert, until an hour after its run
    interval: 1m
    input_series:
      - {series: 'up{job="cellvigil", instance="a"}', values: 1x90}
      - {series: 'cellvigil_info{job="cellvigil", instance="a", instrument="Ti2"}', values: 1x90}
      - {series: 'cellvigil_run_active{job="cellvigil", instance="a"}', values: 1x9 0x80}
      - {series: 'cellvigil_alert_firing{job="cellvigil", instance="a", rule="death_surge", scope="p3"}', values: _ _ 1x88}
      - {series: 'cellvigil_alert_firing{job="cellvigil", instance="a", rule="focus_lost", scope="p1"}', values: 1x4 stale}
      - {series: 'cellvigil_alert_firing{job="cellvigil", instance="a", rule="disk_full", scope="run"}', values: 1x4 stale}
      - {series: 'cellvigil_disk_free_bytes{job="cellvigil", instance="a"}', values: 20e9x9 5e9x80}
    alert_rule_test:
      - {eval_time: 1m, alertname: CellvigilDeathSurge, exp_alerts: []}
      - eval_time: 2m
        alertname: CellvigilDeathSurge
        exp_alerts: &surge
          - exp_labels: {severity: critical, job: cellvigil, instance: a, instrument: Ti2, rule: death_surge, scope: p3}
            exp_annotations: {summary: Cells are dying in p3 on Ti2.}
      - {eval_time: 65m, alertname: CellvigilDeathSurge, exp_alerts: *surge}
      - {eval_time: 75m, alertname: CellvigilDeathSurge, exp_alerts: []}
      - eval_time: 3m
        alertname: CellvigilAlert
        exp_alerts:
          - exp_labels: {severity: warning, job: cellvigil, instance: a, instrument: Ti2, rule: focus_lost, scope: p1}
            exp_annotations: {summary: focus_lost in p1 on Ti2.}
      - {eval_time: 6m, alertname: CellvigilAlert, exp_alerts: []}
      - eval_time: 3m
        alertname: CellvigilRunAtRisk
        exp_alerts:
          - exp_labels: {severity: critical, job: cellvigil, instance: a, instrument: Ti2, rule: disk_full, scope: run}
            exp_annotations: {summary: disk_full on Ti2.}
      - {eval_time: 15m, alertname: CellvigilDiskLow, exp_alerts: []}
      - eval_time: 21m
        alertname: CellvigilDiskLow
        exp_alerts:
          - exp_labels: {severity: warning, job: cellvigil, instance: a, instrument: Ti2}
            exp_annotations: {summary: Under 10 GB are left for results on Ti2.}

  - name: A surge outlasts the death of its daemon, and ends when that is back and says so
    interval: 1m
    input_series:
      - {series: 'up{job="cellvigil", instance="a"}', values: 1x2 0x99 1x9}
      - {series: 'cellvigil_info{job="cellvigil", instance="a", instrument="Ti2"}', values: 1x2 stale _x99 1x9}
      - {series: 'cellvigil_run_active{job="cellvigil", instance="a"}', values: 1x2 stale _x99 1x9}
      - {series: 'cellvigil_alert_firing{job="cellvigil", instance="a", rule="death_surge", scope="p3"}', values: 1x2 stale}
    alert_rule_test:
      - {eval_time: 3m, alertname: CellvigilDeathSurge, exp_alerts: *surge}
      - {eval_time: 100m, alertname: CellvigilDeathSurge, exp_alerts: *surge}
      - {eval_time: 104m, alertname: CellvigilDeathSurge, exp_alerts: []}
