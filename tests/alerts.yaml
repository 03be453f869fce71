# For `promtool test rules`. Time starts at 0.
rule_files: [../charts/cliquet/files/alerts.yaml]
tests:
  - name: a healthy cluster, with a standby allocator and faults that pass
    interval: 1m
    input_series:
      - {series: 'cliquet_allocator_leader{pod="a"}', values: 0+0x420}
      - {series: 'cliquet_allocator_leader{pod="b"}', values: 1+0x420}
      - {series: 'cliquet_certificate_expiry_timestamp_seconds{pod="a"}', values: 9000000+0x420}
      - {series: 'cliquet_certificate_expiry_timestamp_seconds{pod="starting"}', values: 0+0x420}
      - {series: 'cliquet_queue_oldest_timestamp_seconds{pod="a"}', values: 0+0x420}
      - {series: 'cliquet_queue_oldest_timestamp_seconds{pod="b"}', values: 20000+0x420}
      - {series: 'cliquet_nodes{state="sick"}', values: 0+0x400 1+0x20}
      - {series: 'cliquet_incomplete_seconds_total{cause="moving"}', values: 0+0x405 0+60x15}
      - {series: 'cliquet_imex_failed{node="a"}', values: 0+0x417 1+0x3}
      - {series: 'cliquet_imex_restarts_total{node="a"}', values: 3+0x420}
      - {series: 'cliquet_imex_peers{node="a",state="unreachable"}', values: 0+0x417 5+0x3}
      - {series: 'nvidia_dra_node_prepare_errors_total{node="a"}', values: 0+0x417 1+0x3}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 7h, exp_samples: []}

  - name: the control plane is gone
    interval: 1m
    input_series:
      - {series: 'cliquet_allocator_leader{pod="a"}', values: 0+0x420}
    alert_rule_test:
      - alertname: CliquetNoLeader
        eval_time: 7h
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No allocator leads, so no NVLink group is placed. Run kubectl cliquet doctor."}
      - alertname: CliquetWebhookDown
        eval_time: 7h
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No webhook replica serves, so annotated Pods are refused. Run kubectl cliquet doctor."}

  - name: every other fault
    interval: 1m
    input_series:
      - {series: 'cliquet_certificate_expiry_timestamp_seconds', values: 600000+0x420}
      - {series: 'cliquet_queue_oldest_timestamp_seconds', values: 60+0x420}
      - {series: 'cliquet_nodes{state="sick"}', values: 2+0x420}
      - {series: 'cliquet_incomplete_seconds_total{cause="clique_short"}', values: 0+60x420}
      - {series: 'cliquet_imex_failed{node="a"}', values: 0+0x420}
      - {series: 'cliquet_imex_failed{node="b"}', values: 1+0x420}
      - {series: 'cliquet_imex_restarts_total{node="b"}', values: 0+0x415 1+0x5}
      - {series: 'cliquet_imex_peers{node="b",state="unreachable"}', values: 2+0x420}
      - {series: 'nvidia_dra_node_prepare_errors_total{node="b"}', values: 0+1x420}
    alert_rule_test:
      - alertname: CliquetCertificateExpiring
        eval_time: 7h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The webhook's certificate expires within 14 days. Run kubectl cliquet doctor."}
      - alertname: CliquetGroupWaiting
        eval_time: 7h
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations: {summary: "A group has waited for over 6 hours. kubectl cliquet status says why."}
      - alertname: CliquetNodesSick
        eval_time: 7h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "2 nodes take no groups. kubectl cliquet status names them."}
      - alertname: CliquetJobIncomplete
        eval_time: 7h
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Faults have kept running jobs incomplete for 30 minutes. The condition Recovering of their ComputeDomains says what would work."}
      - alertname: CliquetImexFailed
        eval_time: 7h
        exp_alerts:
          - exp_labels: {severity: critical, node: b}
            exp_annotations: {summary: "IMEX on b cannot run or does not answer. Run kubectl cliquet doctor."}
      - alertname: CliquetImexRestarted
        eval_time: 7h
        exp_alerts:
          - exp_labels: {severity: critical, node: b}
            exp_annotations: {summary: "IMEX on b was restarted, and its jobs have lost their shared memory."}
      - alertname: CliquetPeersUnreachable
        eval_time: 7h
        exp_alerts:
          - exp_labels: {severity: warning, node: b}
            exp_annotations: {summary: "IMEX on b does not reach 2 peers. Run kubectl cliquet doctor."}
      - alertname: CliquetPrepareFailing
        eval_time: 7h
        exp_alerts:
          - exp_labels: {severity: warning, node: b}
            exp_annotations: {summary: "Pods on b keep failing to get their channel. kubectl cliquet explain says why."}
