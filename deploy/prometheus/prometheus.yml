global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: [alertmanager:9093]

# Each daemon has its own token, and so its own job. The rules take every job whose name begins with cellvigil.
scrape_configs:
  - job_name: cellvigil
    authorization:
      credentials_file: /token/token
    static_configs:
      - targets: [cellvigil:8750]
