# Prometheus alert rules for Busbar. They expect the scrape job to be named busbar, with one bus to a job.
# The thresholds are starting points. docs/monitoring.md says what to do about each alert.
groups:
  - name: busbar
    rules:
      - alert: BusbarDown
        expr: up{job="busbar"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      # A standby is never healthy, so this looks at a bus's daemons together.
      - alert: BusbarCannotCommit
        expr: max by (job) (busbar_healthy) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No daemon of {{ $labels.job }} can commit."

      - alert: BusbarDiskFull
        expr: busbar_disk_full == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses writes for lack of room."

      - alert: BusbarRestarting
        expr: changes(process_start_time_seconds{job="busbar"}[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has restarted {{ $value }} times in 15 minutes."

      - alert: BusbarFollowUpsParked
        expr: busbar_follow_ups_parked > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Follow-ups are parked on {{ $labels.instance }}: {{ $value }}."

      - alert: BusbarFollowUpsPilingUp
        expr: busbar_follow_ups_pending > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} follow-ups are pending on {{ $labels.instance }}."

      # A refusal, a conflict or bad data is the bus doing its job, so only the errors worth a retry count.
      - alert: BusbarCommandsFailing
        expr: |
          sum by (job, plugin) (rate(busbar_commands_total{outcome=~"busy|unavailable|internal|unknown_outcome"}[5m]))
            / sum by (job, plugin) (rate(busbar_commands_total[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the commands for {{ $labels.plugin }} fail."

      - alert: BusbarCommitsSlow
        expr: histogram_quantile(0.99, rate(busbar_commit_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One commit in 100 on {{ $labels.instance }} takes over {{ $value | humanizeDuration }}."

      - alert: BusbarWorkersMissing
        expr: busbar_worker_tasks_waiting > 0 and busbar_worker_tasks_out == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "No worker takes the tasks of {{ $labels.plugin }}."

      - alert: BusbarConsumerBehind
        expr: busbar_consumer_lag > 100000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The consumer {{ $labels.consumer }} is {{ $value }} changes behind."

      - alert: BusbarGroupBehind
        expr: busbar_group_lag > 100000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The group {{ $labels.group }} is {{ $value }} changes behind."

      # Only a leader runs links, so this looks at the daemons together.
      - alert: BusbarLinkDown
        expr: max by (job, link) (busbar_link_connected) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The link {{ $labels.link }} does not follow its home."

      - alert: BusbarLinkBehind
        expr: busbar_link_lag > 100000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The link {{ $labels.link }} is {{ $value }} changes behind its home."

      - alert: BusbarErasureUnfinished
        expr: busbar_erasures_unfinished > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has had erased bytes to overwrite for an hour."

      - alert: BusbarInputsRejected
        expr: increase(busbar_rejected_inputs_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has rejected inputs whose senders cannot be told."

      # A standby completes no handshake with a PUSH socket, so this too looks at the daemons together.
      - alert: BusbarFeedDisconnected
        expr: max by (job, name) (busbar_subscription_connected) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "No publisher is connected to the feed {{ $labels.name }}."

      - alert: BusbarFeedMissingMessages
        expr: increase(busbar_subscription_missed_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The feed {{ $labels.name }} has skipped sequence numbers on {{ $labels.instance }}."

      # BusbarInputsRejected tells of a single bad message. This is for a feed that goes on sending them.
      - alert: BusbarFeedRejecting
        expr: rate(busbar_subscription_rejected_total[5m]) / rate(busbar_subscription_messages_total[5m]) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The feed {{ $labels.name }} has {{ $value | humanizePercentage }} as many rejections as messages."

      - alert: BusbarDescriptorsLow
        expr: process_open_fds{job="busbar"} / process_max_fds{job="busbar"} > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its file descriptors."
