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

  - name: A feed is disconnected when no daemon has its publisher
    interval: 1m
    input_series:
      - {series: 'busbar_subscription_connected{job="busbar",instance="a",name="tanks"}', values: 1x2 0 1 0x5}
      - {series: 'busbar_subscription_connected{job="busbar",instance="b",name="tanks"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 6m, alertname: BusbarFeedDisconnected, exp_alerts: []}
      - eval_time: 8m
        alertname: BusbarFeedDisconnected
        exp_alerts:
          - exp_labels: {job: busbar, name: tanks, severity: warning}
            exp_annotations: {summary: No publisher is connected to the feed tanks.}

  - name: A link is down when no daemon has followed its home for five minutes
    interval: 1m
    input_series:
      - {series: 'busbar_link_connected{job="busbar",instance="a",link="north"}', values: 1x2 0 1 0x8}
      - {series: 'busbar_link_connected{job="busbar",instance="b",link="north"}', values: 0x13}
    alert_rule_test:
      - {eval_time: 9m, alertname: BusbarLinkDown, exp_alerts: []}
      - eval_time: 11m
        alertname: BusbarLinkDown
        exp_alerts:
          - exp_labels: {job: busbar, link: north, severity: warning}
            exp_annotations: {summary: The link north does not follow its home.}

  - name: A gap is told of for ten minutes, and a count that starts again is none
    interval: 1m
    input_series:
      - {series: 'busbar_subscription_missed_total{instance="a",name="tanks"}', values: 0x2 7x20}
      - {series: 'busbar_subscription_missed_total{instance="a",name="pumps"}', values: 5x2 0x20}
    alert_rule_test:
      - eval_time: 5m
        alertname: BusbarFeedMissingMessages
        exp_alerts:
          - exp_labels: {instance: a, name: tanks, severity: warning}
            exp_annotations: {summary: The feed tanks has skipped sequence numbers on a.}
      - {eval_time: 15m, alertname: BusbarFeedMissingMessages, exp_alerts: []}

  - name: A feed is rejecting when that is steady, and not when it is rare or the feed is silent
    interval: 1m
    input_series:
      - {series: 'busbar_subscription_messages_total{name="tanks"}', values: 0+100x20}
      - {series: 'busbar_subscription_rejected_total{name="tanks"}', values: 0+50x20}
      - {series: 'busbar_subscription_messages_total{name="pumps"}', values: 0+1000x20}
      - {series: 'busbar_subscription_rejected_total{name="pumps"}', values: 0+1x20}
      - {series: 'busbar_subscription_messages_total{name="doors"}', values: 9x20}
      - {series: 'busbar_subscription_rejected_total{name="doors"}', values: 9x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: BusbarFeedRejecting
        exp_alerts:
          - exp_labels: {name: tanks, severity: warning}
            exp_annotations: {summary: The feed tanks has 50% as many rejections as messages.}
