groups:
  - name: cellvigil
    rules:
      # 1 for each daemon, with its --instrument. One that is down keeps its last name; one never seen has its address.
      - record: cellvigil:instrument
        expr: |
          (
            max by (job, instance, instrument) (cellvigil_info)
            or on (job, instance) max by (job, instance, instrument) (cellvigil:instrument)
            or on (job, instance) label_replace(group by (job, instance) (up), "instrument", "$1", "instance", "(.*)")
          )
          and on (job, instance) up{job=~"cellvigil.*"}

      # The daemon's own alerts, under whatever rules it has. Those of a run that is over are dropped after an hour.
      # A scrape that fails ends all of a daemon's series, which must not pass for an all-clear.
      - record: cellvigil:firing
        expr: |
          (
            cellvigil_alert_firing * on (job, instance) group_left (instrument) cellvigil:instrument
            or (cellvigil:firing and on (job, instance) up == 0)
          )
          unless on (job, instance) max_over_time(cellvigil_run_active[1h]) == 0

      - alert: CellvigilDown
        expr: cellvigil:instrument and on (job, instance) up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "cellvigil on {{ $labels.instrument }} does not answer, or refuses the token."

      - alert: CellvigilDeathSurge
        expr: cellvigil:firing{rule="death_surge"}
        labels: {severity: critical}
        annotations:
          summary: "Cells are dying in {{ $labels.scope }} on {{ $labels.instrument }}."

      - alert: CellvigilRunAtRisk
        expr: cellvigil:firing{rule=~"acquisition_stalled|disk_full|not_analysed"}
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.rule }} on {{ $labels.instrument }}."

      - alert: CellvigilAlert
        expr: cellvigil:firing{rule!~"death_surge|acquisition_stalled|disk_full|not_analysed"}
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.rule }} in {{ $labels.scope }} on {{ $labels.instrument }}."

      # Between runs, the daemon's own disk_full is silent.
      - alert: CellvigilDiskLow
        expr: cellvigil:instrument and on (job, instance) cellvigil_disk_free_bytes < 10e9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Under 10 GB are left for results on {{ $labels.instrument }}."
