# Alerts on the metrics of hotlane that mean trouble. Add this file to rule_files in prometheus.yml.
groups:
  - name: hotlane
    rules:
      - alert: HotlaneCountsLost
        expr: increase(hotlane_lost_counts_total[5m]) > 0
        labels: { severity: critical }
        annotations: { summary: "A total may be short. The engine's error events give the cause." }
      - alert: HotlaneStoreAway
        expr: hotlane_connected == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: 'Redis or the database does not answer. Avoid restarts without a journal.' }
      - alert: HotlaneCountsStuck
        # Raise the threshold if flushInterval is longer.
        expr: hotlane_oldest_pending_seconds > 30
        for: 1m
        labels: { severity: warning }
        annotations: { summary: 'A store is away or refuses a key, or a SQL row stays locked. Run hotlane doctor.' }
      - alert: HotlaneNearlyFull
        # Three quarters of the default maxPendingBytes. A small heap needs a lower threshold.
        expr: hotlane_flush_pending_bytes > 200e6
        labels: { severity: critical }
        annotations: { summary: 'incr will soon throw FULL. Bring the store back, or raise maxPendingBytes.' }
      - alert: HotlaneJournalFailed
        expr: hotlane_journal_mode{mode="failed"} == 1
        labels: { severity: warning }
        annotations: { summary: 'A crash would now lose what is pending. Free or repair the disk.' }
      - alert: HotlaneFlushesSlow
        expr: histogram_quantile(0.9, rate(hotlane_flush_duration_seconds_bucket[5m])) > 1
        for: 5m
        labels: { severity: warning }
        annotations: { summary: 'The store takes over a second for a batch. Look at its load, and at the link.' }
      - alert: HotlaneCacheOffline
        expr: rate(hotlane_cache_offline_reads_total[5m]) > 0
        labels: { severity: warning }
        annotations: { summary: 'Each process loads for itself. Watch the load on the origin.' }
      - alert: HotlaneLimitsDegraded
        expr: rate(hotlane_limiter_degraded_total[5m]) > 0
        labels: { severity: warning }
        annotations: { summary: 'Limits are not shared between processes. Bring Redis back, or read the error events.' }
      - alert: HotlaneLockLost
        expr: increase(hotlane_locks_lost_total[5m]) > 0
        labels: { severity: warning }
        annotations: { summary: 'Work may have gone on without its lock. Check the nodes, ttl and maxHold.' }
      - alert: HotlaneLockNodeAway
        # A process that has asked for no lock has not connected to a lock node.
        expr: hotlane_locks_voting_nodes < hotlane_locks_nodes and hotlane_locks_acquired_total + hotlane_locks_no_quorum_total > 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: 'Locks have less margin, or no quorum. Bring the node back.' }
