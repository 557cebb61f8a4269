# Each alert fires in one case and stays quiet in another: `promtool test rules alerts.test.yml`.
# The samples are a minute apart.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: "RateLimitRedisFailing fires: one process of two finds a node failing"
    interval: 1m
    input_series:
      - series: 'ratelimit_breaker_open{job="api", instance="a", node="redis:6379"}'
        values: 0x4 1x25
      - series: 'ratelimit_breaker_open{job="api", instance="b", node="redis:6379"}'
        values: 0x30
    alert_rule_test:
      - eval_time: 6m
        alertname: RateLimitRedisFailing
        exp_alerts:
          - exp_labels: { severity: critical, job: api, node: "redis:6379" }
            exp_annotations:
              summary: "api cannot use Redis at redis:6379, so its limits are not shared."
              runbook_url: docs/on-call.md#redis-is-failing

  - name: "RateLimitRedisFailing is quiet: a failover that is over within a minute"
    interval: 1m
    input_series:
      - series: 'ratelimit_breaker_open{job="api", instance="a", node="redis:6379"}'
        values: 0x4 1 0x24
    alert_rule_test:
      - { eval_time: 5m, alertname: RateLimitRedisFailing, exp_alerts: [] }
      - { eval_time: 6m, alertname: RateLimitRedisFailing, exp_alerts: [] }

  - name: "RateLimitCallsDegraded fires: calls keep timing out"
    interval: 1m
    input_series:
      - series: 'ratelimit_degraded_total{job="api", instance="a", cause="timeout"}'
        values: 0+60x30
    alert_rule_test:
      - eval_time: 7m
        alertname: RateLimitCallsDegraded
        exp_alerts:
          - exp_labels: { severity: warning, job: api, cause: timeout }
            exp_annotations:
              summary: "api keeps deciding calls without Redis (timeout)."
              runbook_url: docs/on-call.md#redis-is-failing

  - name: "RateLimitCallsDegraded is quiet: one slow reply, and causes that have their own alerts"
    interval: 1m
    input_series:
      - series: 'ratelimit_degraded_total{job="api", instance="a", cause="timeout"}'
        values: 0x4 1x25
      - series: 'ratelimit_degraded_total{job="api", instance="a", cause="overload"}'
        values: 0+60x30
      - series: 'ratelimit_degraded_total{job="api", instance="a", cause="memory_full"}'
        values: 0+60x30
    alert_rule_test:
      - { eval_time: 6m, alertname: RateLimitCallsDegraded, exp_alerts: [] }
      - { eval_time: 10m, alertname: RateLimitCallsDegraded, exp_alerts: [] }

  - name: "RateLimitCallsShed fires: a backlog that lasts"
    interval: 1m
    input_series:
      - series: 'ratelimit_degraded_total{job="api", instance="a", cause="overload"}'
        values: 0+60x30
    alert_rule_test:
      - eval_time: 5m
        alertname: RateLimitCallsShed
        exp_alerts:
          - exp_labels: { severity: critical, job: api }
            exp_annotations:
              summary: "api sheds calls because Redis cannot keep up."
              runbook_url: docs/on-call.md#503s-from-a-backlog

  - name: "RateLimitCallsShed is quiet: one burst, and an outage"
    interval: 1m
    input_series:
      - series: 'ratelimit_degraded_total{job="api", instance="a", cause="overload"}'
        values: 0x4 500x25
      - series: 'ratelimit_degraded_total{job="api", instance="a", cause="connection"}'
        values: 0+60x30
    alert_rule_test:
      - { eval_time: 6m, alertname: RateLimitCallsShed, exp_alerts: [] }
      - { eval_time: 8m, alertname: RateLimitCallsShed, exp_alerts: [] }

  - name: "RateLimitRedisSlow fires: 5% of round trips are slow"
    interval: 1m
    input_series:
      - series: 'ratelimit_store_latency_seconds_bucket{job="api", instance="a", le="0.1"}'
        values: 0+950x30
      - series: 'ratelimit_store_latency_seconds_bucket{job="api", instance="a", le="0.25"}'
        values: 0+1000x30
      - series: 'ratelimit_store_latency_seconds_bucket{job="api", instance="a", le="+Inf"}'
        values: 0+1000x30
    alert_rule_test:
      - eval_time: 12m
        alertname: RateLimitRedisSlow
        exp_alerts:
          - exp_labels: { severity: warning, job: api }
            exp_annotations:
              summary: "Over 1% of the round trips from api to Redis take more than 100 ms."
              runbook_url: docs/on-call.md#503s-from-a-backlog

  - name: "RateLimitRedisSlow is quiet: 0.5% of round trips are slow"
    interval: 1m
    input_series:
      - series: 'ratelimit_store_latency_seconds_bucket{job="api", instance="a", le="0.1"}'
        values: 0+995x30
      - series: 'ratelimit_store_latency_seconds_bucket{job="api", instance="a", le="0.25"}'
        values: 0+1000x30
      - series: 'ratelimit_store_latency_seconds_bucket{job="api", instance="a", le="+Inf"}'
        values: 0+1000x30
    alert_rule_test:
      - { eval_time: 20m, alertname: RateLimitRedisSlow, exp_alerts: [] }

  - name: "RateLimitDenialsHigh fires: half of the calls are denied, over two processes"
    interval: 1m
    input_series:
      - series: 'ratelimit_decisions_total{job="api", instance="a", policy="login", limit="none", outcome="allowed"}'
        values: 0+100x30
      - series: 'ratelimit_decisions_total{job="api", instance="a", policy="login", limit="user:sliding:1m", outcome="denied"}'
        values: 0+50x30
      - series: 'ratelimit_decisions_total{job="api", instance="b", policy="login", limit="user:sliding:1m", outcome="denied"}'
        values: 0+50x30
    alert_rule_test:
      - eval_time: 16m
        alertname: RateLimitDenialsHigh
        exp_alerts:
          - exp_labels: { severity: warning, job: api, policy: login }
            exp_annotations:
              summary: "Policy login of api denies over a quarter of its calls."
              runbook_url: docs/on-call.md#an-attack

  - name: "RateLimitDenialsHigh is quiet: a small share, a quiet policy, and shadow mode"
    interval: 1m
    input_series:
      - series: 'ratelimit_decisions_total{job="api", instance="a", policy="search", limit="none", outcome="allowed"}'
        values: 0+6000x30
      - series: 'ratelimit_decisions_total{job="api", instance="a", policy="search", limit="user:sliding:1m", outcome="denied"}'
        values: 0+600x30
      - series: 'ratelimit_decisions_total{job="api", instance="a", policy="export", limit="user:sliding:1m", outcome="denied"}'
        values: 0+10x30
      - series: 'ratelimit_decisions_total{job="api", instance="a", policy="trial", limit="none", outcome="shadow"}'
        values: 0+600x30
    alert_rule_test:
      - { eval_time: 20m, alertname: RateLimitDenialsHigh, exp_alerts: [] }

  - name: "RateLimitCallErrors fires: the first error"
    interval: 1m
    input_series:
      - series: 'ratelimit_decisions_total{job="api", instance="a", policy="export", limit="none", outcome="error"}'
        values: 0x4 1x25
    alert_rule_test:
      - eval_time: 5m
        alertname: RateLimitCallErrors
        exp_alerts:
          - exp_labels: { severity: warning, job: api, policy: export }
            exp_annotations:
              summary: "Calls to policy export of api lack a field or have an invalid number."
              runbook_url: docs/on-call.md#calls-fail-with-an-error

  - name: "RateLimitCallErrors is quiet: denials, and an old error"
    interval: 1m
    input_series:
      - series: 'ratelimit_decisions_total{job="api", instance="a", policy="export", limit="none", outcome="error"}'
        values: 0x4 1x25
      - series: 'ratelimit_decisions_total{job="api", instance="a", policy="export", limit="user:sliding:1m", outcome="denied"}'
        values: 0+60x30
    alert_rule_test:
      - { eval_time: 4m, alertname: RateLimitCallErrors, exp_alerts: [] }
      - { eval_time: 16m, alertname: RateLimitCallErrors, exp_alerts: [] }

  - name: "RateLimitSettlementsLost fires: the first loss"
    interval: 1m
    input_series:
      - series: 'ratelimit_settlements_lost_total{job="api", instance="a", cause="expired"}'
        values: 0x4 1x25
    alert_rule_test:
      - eval_time: 5m
        alertname: RateLimitSettlementsLost
        exp_alerts:
          - exp_labels: { severity: warning, job: api, cause: expired }
            exp_annotations:
              summary: "api lost settlements (expired), so some budgets may be wrong."
              runbook_url: docs/on-call.md#lost-settlements

  - name: "RateLimitSettlementsLost is quiet: a restart after an old loss"
    interval: 1m
    input_series:
      - series: 'ratelimit_settlements_lost_total{job="api", instance="a", cause="expired"}'
        values: 3x9 0x20
    alert_rule_test:
      - { eval_time: 5m, alertname: RateLimitSettlementsLost, exp_alerts: [] }
      - { eval_time: 12m, alertname: RateLimitSettlementsLost, exp_alerts: [] }

  - name: "RateLimitSettlementsInvalid fires: the first mistake"
    interval: 1m
    input_series:
      - series: 'ratelimit_settlements_invalid_total{job="api", instance="a"}'
        values: 0x4 1x25
    alert_rule_test:
      - eval_time: 5m
        alertname: RateLimitSettlementsInvalid
        exp_alerts:
          - exp_labels: { severity: warning, job: api }
            exp_annotations:
              summary: "api makes invalid settlements, so calls stay charged their estimate."
              runbook_url: docs/on-call.md#invalid-settlements

  - name: "RateLimitSettlementsInvalid is quiet: a restart after an old mistake"
    interval: 1m
    input_series:
      - series: 'ratelimit_settlements_invalid_total{job="api", instance="a"}'
        values: 3x9 0x20
    alert_rule_test:
      - { eval_time: 5m, alertname: RateLimitSettlementsInvalid, exp_alerts: [] }
      - { eval_time: 12m, alertname: RateLimitSettlementsInvalid, exp_alerts: [] }

  - name: "RateLimitSettlementsPresumed fires: the first one"
    interval: 1m
    input_series:
      - series: 'ratelimit_settlements_presumed_total{job="api", instance="a"}'
        values: 0x4 1x25
    alert_rule_test:
      - eval_time: 5m
        alertname: RateLimitSettlementsPresumed
        exp_alerts:
          - exp_labels: { severity: warning, job: api }
            exp_annotations:
              summary: "api billed jobs without Redis's answer, so its books and counters may differ."
              runbook_url: docs/on-call.md#presumed-settlements

  - name: "RateLimitSettlementsPresumed is quiet: before one, and long after it"
    interval: 1m
    input_series:
      - series: 'ratelimit_settlements_presumed_total{job="api", instance="a"}'
        values: 0x4 1x25
    alert_rule_test:
      - { eval_time: 4m, alertname: RateLimitSettlementsPresumed, exp_alerts: [] }
      - { eval_time: 16m, alertname: RateLimitSettlementsPresumed, exp_alerts: [] }

  - name: "RateLimitMeterStalled fires: one process cannot write"
    interval: 1m
    input_series:
      - series: 'ratelimit_meter_oldest_event_seconds{job="api", instance="a"}'
        values: 0x4 30+60x9
      - series: 'ratelimit_meter_oldest_event_seconds{job="api", instance="b"}'
        values: 0x14
    alert_rule_test:
      - eval_time: 6m
        alertname: RateLimitMeterStalled
        exp_alerts:
          - exp_labels: { severity: warning, job: api }
            exp_annotations:
              summary: "api has meter events that have waited for over a minute."
              runbook_url: docs/on-call.md#meter-events-are-waiting

  - name: "RateLimitMeterStalled is quiet: a short lock holds up every process"
    interval: 1m
    input_series:
      - series: 'ratelimit_meter_oldest_event_seconds{job="api", instance="a"}'
        values: 0x4 40 0x9
      - series: 'ratelimit_meter_oldest_event_seconds{job="api", instance="b"}'
        values: 0x4 40 0x9
    alert_rule_test:
      - { eval_time: 5m, alertname: RateLimitMeterStalled, exp_alerts: [] }
      - { eval_time: 6m, alertname: RateLimitMeterStalled, exp_alerts: [] }

  - name: "RateLimitMeterFilling fires: one outbox passes half"
    interval: 1m
    input_series:
      - series: 'ratelimit_meter_events_waiting{job="api", instance="a"}'
        values: 0+20000x5
      - series: 'ratelimit_meter_events_waiting{job="api", instance="b"}'
        values: 0x5
    alert_rule_test:
      - eval_time: 3m
        alertname: RateLimitMeterFilling
        exp_alerts:
          - exp_labels: { severity: critical, job: api }
            exp_annotations:
              summary: "An outbox of api is over half full, so it will soon refuse metered calls."
              runbook_url: docs/on-call.md#meter-events-are-waiting

  - name: "RateLimitMeterFilling is quiet: only the sum of the outboxes passes half"
    interval: 1m
    input_series:
      - series: 'ratelimit_meter_events_waiting{job="api", instance="a"}'
        values: 30000x5
      - series: 'ratelimit_meter_events_waiting{job="api", instance="b"}'
        values: 30000x5
    alert_rule_test:
      - { eval_time: 3m, alertname: RateLimitMeterFilling, exp_alerts: [] }

  - name: "RateLimitLeasesLost fires: the first loss"
    interval: 1m
    input_series:
      - series: 'ratelimit_leases_lost_total{job="api", instance="a"}'
        values: 0x4 1x25
    alert_rule_test:
      - eval_time: 5m
        alertname: RateLimitLeasesLost
        exp_alerts:
          - exp_labels: { severity: warning, job: api }
            exp_annotations:
              summary: "api lost leases, so a concurrent limit may be exceeded."
              runbook_url: docs/on-call.md#lost-leases

  - name: "RateLimitLeasesLost is quiet: before a loss, and long after it"
    interval: 1m
    input_series:
      - series: 'ratelimit_leases_lost_total{job="api", instance="a"}'
        values: 0x4 1x25
    alert_rule_test:
      - { eval_time: 4m, alertname: RateLimitLeasesLost, exp_alerts: [] }
      - { eval_time: 16m, alertname: RateLimitLeasesLost, exp_alerts: [] }

  - name: "RateLimitMemoryFull fires: a counter finds no room"
    interval: 1m
    input_series:
      - series: 'ratelimit_degraded_total{job="api", instance="a", cause="memory_full"}'
        values: 0x4 1x25
    alert_rule_test:
      - eval_time: 5m
        alertname: RateLimitMemoryFull
        exp_alerts:
          - exp_labels: { severity: warning, job: api }
            exp_annotations:
              summary: "api has no room for new counters."
              runbook_url: docs/on-call.md#memory-is-full

  - name: "RateLimitMemoryFull is quiet: evictions make room"
    interval: 1m
    input_series:
      - series: 'ratelimit_degraded_total{job="api", instance="a", cause="memory_full"}'
        values: 0x30
      - series: 'ratelimit_evictions_total{job="api", instance="a"}'
        values: 0+60x30
    alert_rule_test:
      - { eval_time: 20m, alertname: RateLimitMemoryFull, exp_alerts: [] }

  - name: "RateLimitOverridesStale fires: a bad file stays"
    interval: 1m
    input_series:
      - series: 'ratelimit_overrides_stale{job="api", instance="a"}'
        values: 0x4 1x25
    alert_rule_test:
      - eval_time: 10m
        alertname: RateLimitOverridesStale
        exp_alerts:
          - exp_labels: { severity: warning, job: api }
            exp_annotations:
              summary: "api refuses its overrides file, so its next restart will fail."
              runbook_url: docs/on-call.md#an-override-does-not-apply

  - name: "RateLimitOverridesStale is quiet: a bad file is soon corrected"
    interval: 1m
    input_series:
      - series: 'ratelimit_overrides_stale{job="api", instance="a"}'
        values: 0x4 1x2 0x22
    alert_rule_test:
      - { eval_time: 7m, alertname: RateLimitOverridesStale, exp_alerts: [] }
      - { eval_time: 10m, alertname: RateLimitOverridesStale, exp_alerts: [] }
