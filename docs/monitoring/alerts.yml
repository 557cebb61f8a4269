# Prometheus alert rules for the rate limiter. docs/observability.md says how to install them.
# Each expression ends in its threshold. After changing one, run `promtool test rules alerts.test.yml`.
groups:
  - name: ratelimit
    rules:
      - alert: RateLimitRedisFailing
        expr: max by (job, node) (ratelimit_breaker_open) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} cannot use Redis at {{ $labels.node }}, so its limits are not shared."
          runbook_url: docs/on-call.md#redis-is-failing

      # This catches what keeps no breaker open: slow replies, a flapping link or a stuck resharding.
      - alert: RateLimitCallsDegraded
        expr: sum by (job, cause) (rate(ratelimit_degraded_total{cause!~"overload|memory_full"}[2m])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} keeps deciding calls without Redis ({{ $labels.cause }})."
          runbook_url: docs/on-call.md#redis-is-failing

      - alert: RateLimitCallsShed
        expr: sum by (job) (rate(ratelimit_degraded_total{cause="overload"}[2m])) > 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} sheds calls because Redis cannot keep up."
          runbook_url: docs/on-call.md#503s-from-a-backlog

      # The threshold suits the default RATE_LIMIT_TIMEOUT of 250ms.
      - alert: RateLimitRedisSlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(ratelimit_store_latency_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Over 1% of the round trips from {{ $labels.job }} to Redis take more than 100 ms."
          runbook_url: docs/on-call.md#503s-from-a-backlog

      # The first comparison leaves out policies that deny less than one call a second.
      - alert: RateLimitDenialsHigh
        expr: |
          (sum by (job, policy) (rate(ratelimit_decisions_total{outcome="denied"}[5m])) > 1)
          / sum by (job, policy) (rate(ratelimit_decisions_total[5m])) > 0.25
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Policy {{ $labels.policy }} of {{ $labels.job }} denies over a quarter of its calls."
          runbook_url: docs/on-call.md#an-attack

      - alert: RateLimitCallErrors
        expr: sum by (job, policy) (increase(ratelimit_decisions_total{outcome="error"}[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Calls to policy {{ $labels.policy }} of {{ $labels.job }} lack a field or have an invalid number."
          runbook_url: docs/on-call.md#calls-fail-with-an-error

      - alert: RateLimitSettlementsLost
        expr: sum by (job, cause) (increase(ratelimit_settlements_lost_total[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} lost settlements ({{ $labels.cause }}), so some budgets may be wrong."
          runbook_url: docs/on-call.md#lost-settlements

      - alert: RateLimitSettlementsInvalid
        expr: sum by (job) (increase(ratelimit_settlements_invalid_total[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} makes invalid settlements, so calls stay charged their estimate."
          runbook_url: docs/on-call.md#invalid-settlements

      - alert: RateLimitSettlementsPresumed
        expr: sum by (job) (increase(ratelimit_settlements_presumed_total[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} billed jobs without Redis's answer, so its books and counters may differ."
          runbook_url: docs/on-call.md#presumed-settlements

      - alert: RateLimitMeterStalled
        expr: max by (job) (ratelimit_meter_oldest_event_seconds) > 60
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} has meter events that have waited for over a minute."
          runbook_url: docs/on-call.md#meter-events-are-waiting

      # Each process has an outbox of its own, and refuses metered calls at 100,000 events.
      - alert: RateLimitMeterFilling
        expr: max by (job) (ratelimit_meter_events_waiting) > 50000
        labels:
          severity: critical
        annotations:
          summary: "An outbox of {{ $labels.job }} is over half full, so it will soon refuse metered calls."
          runbook_url: docs/on-call.md#meter-events-are-waiting

      - alert: RateLimitLeasesLost
        expr: sum by (job) (increase(ratelimit_leases_lost_total[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} lost leases, so a concurrent limit may be exceeded."
          runbook_url: docs/on-call.md#lost-leases

      - alert: RateLimitMemoryFull
        expr: sum by (job) (increase(ratelimit_degraded_total{cause="memory_full"}[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} has no room for new counters."
          runbook_url: docs/on-call.md#memory-is-full

      - alert: RateLimitOverridesStale
        expr: sum by (job) (ratelimit_overrides_stale) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} refuses its overrides file, so its next restart will fail."
          runbook_url: docs/on-call.md#an-override-does-not-apply
