# Cases for `promtool test rules`, for the alerts whose expressions do more than compare a gauge.
rule_files: [../../../config/alerts.yml]

tests:
  - name: A standby is no fault until the leader stops committing
    interval: 1m
    input_series:
      - {series: 'busbar_healthy{job="busbar",instance="a"}', values: 1x5 0x5}
      - {series: 'busbar_healthy{job="busbar",instance="b"}', values: 0x11}
    alert_rule_test:
      - {eval_time: 5m, alertname: BusbarCannotCommit, exp_alerts: []}
      - eval_time: 8m
        alertname: BusbarCannotCommit
        exp_alerts:
          - exp_labels: {job: busbar, severity: critical}
            exp_annotations: {summary: No daemon of busbar can commit.}

  - name: Internal errors count as failures, and refusals do not
    interval: 1m
    input_series:
      - {series: 'busbar_commands_total{job="busbar",plugin="lease",outcome="ok"}', values: 0+10x15}
      - {series: 'busbar_commands_total{job="busbar",plugin="lease",outcome="refused"}', values: 0+90x15}
      - {series: 'busbar_commands_total{job="busbar",plugin="oven",outcome="ok"}', values: 0+90x15}
      - {series: 'busbar_commands_total{job="busbar",plugin="oven",outcome="internal"}', values: 0+10x15}
    alert_rule_test:
      - eval_time: 15m
        alertname: BusbarCommandsFailing
        exp_alerts:
          - exp_labels: {job: busbar, plugin: oven, severity: warning}
            exp_annotations: {summary: 10% of the commands for oven fail.}

  - name: Busy workers are not missing
    interval: 1m
    input_series:
      - {series: 'busbar_worker_tasks_waiting{plugin="oven"}', values: 5x5}
      - {series: 'busbar_worker_tasks_out{plugin="oven"}', values: 0x5}
      - {series: 'busbar_worker_tasks_waiting{plugin="mixer"}', values: 5x5}
      - {series: 'busbar_worker_tasks_out{plugin="mixer"}', values: 2x5}
    alert_rule_test:
      - eval_time: 5m
        alertname: BusbarWorkersMissing
        exp_alerts:
          - exp_labels: {plugin: oven, severity: warning}
            exp_annotations: {summary: No worker takes the tasks of oven.}
