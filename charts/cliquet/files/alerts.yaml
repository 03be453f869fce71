groups:
  - name: cliquet
    rules:
      - alert: CliquetNoLeader
        expr: absent(cliquet_allocator_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No allocator leads, so no NVLink group is placed. Run kubectl cliquet doctor."
      - alert: CliquetWebhookDown
        expr: absent(cliquet_certificate_expiry_timestamp_seconds > 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No webhook replica serves, so annotated Pods are refused. Run kubectl cliquet doctor."
      - alert: CliquetCertificateExpiring
        expr: min(cliquet_certificate_expiry_timestamp_seconds > 0) - time() < 14 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The webhook's certificate expires within 14 days. Run kubectl cliquet doctor."
      - alert: CliquetGroupWaiting
        expr: time() - max(cliquet_queue_oldest_timestamp_seconds > 0) > 6 * 3600
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "A group has waited for over 6 hours. kubectl cliquet status says why."
      - alert: CliquetNodesSick
        expr: sum(cliquet_nodes{state="sick"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes take no groups. kubectl cliquet status names them."
      - alert: CliquetJobIncomplete
        expr: sum(rate(cliquet_incomplete_seconds_total[5m])) > 0
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: "Faults have kept running jobs incomplete for 30 minutes. The condition Recovering of their ComputeDomains says what would work."
      - alert: CliquetImexFailed
        expr: max by (node) (cliquet_imex_failed) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "IMEX on {{ $labels.node }} cannot run or does not answer. Run kubectl cliquet doctor."
      - alert: CliquetImexRestarted
        expr: sum by (node) (increase(cliquet_imex_restarts_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "IMEX on {{ $labels.node }} was restarted, and its jobs have lost their shared memory."
      - alert: CliquetPeersUnreachable
        expr: max by (node) (cliquet_imex_peers{state="unreachable"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "IMEX on {{ $labels.node }} does not reach {{ $value }} peers. Run kubectl cliquet doctor."
      - alert: CliquetPrepareFailing
        expr: sum by (node) (increase(nvidia_dra_node_prepare_errors_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Pods on {{ $labels.node }} keep failing to get their channel. kubectl cliquet explain says why."
