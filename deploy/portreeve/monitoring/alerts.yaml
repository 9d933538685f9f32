# A Prometheus rule file. It expects the job to be called "portreeve", as the chart's
# ServiceMonitor calls it. docs/operations.md says what to do about each alert.
groups:
  - name: portreeve
    rules:
      - alert: PortreeveDown
        expr: absent(up{job="portreeve"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica is up, so Iamroles, exceptions and guardrails cannot be created or changed.
      - alert: PortreeveUnreachable
        expr: sum(increase(apiserver_admission_webhook_rejection_count{name=~".*\\.portreeve\\.dev", error_type="calling_webhook_error"}[10m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The API server's calls to Portreeve fail. If the pods are ready, look at the network and the CA bundle.
      - alert: PortreeveSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(portreeve_admission_duration_seconds_bucket[10m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One admission request in a hundred takes more than a second.
      - alert: PortreeveHasNoLeader
        expr: max(portreeve_leader) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No replica holds the Lease, so roles are not synced and exceptions do not expire.
      - alert: PortreeveCacheStale
        expr: max by (resource) (portreeve_cache_age_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A replica cannot watch {{ $labels.resource }}, and judges by what it last saw.
      - alert: PortreeveCertificateExpiring
        expr: min by (certificate) (portreeve_certificate_expiry_timestamp_seconds) - time() < 24 * 3600
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.certificate }} certificate expires within a day and has not been renewed.
      - alert: PortreeveBundleNotInjected
        expr: max(portreeve_ca_bundle_failing_targets) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The CA bundle cannot be written to a webhook configuration or CRD, which holds up rotation.
      - alert: PortreeveCannotReachAws
        expr: max(portreeve_aws_connected) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Portreeve has no working AWS credentials, so roles are not synced.
      - alert: PortreeveRolesFailing
        expr: sum(portreeve_iam_roles{state="Error"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Iamroles cannot be brought in step with AWS."
      - alert: PortreeveRolesBreakGuardrail
        expr: sum by (guardrail) (portreeve_iam_guardrail_violations) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} roles break the guardrail {{ $labels.guardrail }}, whose status names them."
      - alert: PortreeveInventoryFailing
        expr: max(portreeve_iam_inventory_failing) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The roles in AWS cannot all be read, so the guardrails' statuses may miss some.
      - alert: PortreeveExemptionExpiring
        expr: |
          (max by (exemption) (portreeve_iam_exemption_expiry_timestamp_seconds) - time() > 0) < 7 * 24 * 3600
          and on (exemption) max by (exemption) (portreeve_iam_exemption_roles) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The IamExemption {{ $labels.exemption }} expires within a week, and roles still need it.
      - alert: PortreeveRolesNotRestricted
        expr: max(portreeve_iam_roles_not_restricted) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} roles lack an attached Deny, or keep what an expired exemption admitted."
      - alert: PortreeveRolesHaveAddedGrants
        expr: max(portreeve_iam_roles_with_added_grants) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} roles have policies that were added in AWS, which no guardrail has judged."
      - alert: PortreeveOrphanedRoles
        expr: max(portreeve_iam_orphaned_roles) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} IAM roles have this cluster's tags, and no Iamrole keeps them."
      - alert: PortreeveLacksAwsPermission
        expr: max by (action) (portreeve_iam_missing_permissions) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Portreeve is denied {{ $labels.action }}, and goes on without it.
      - alert: PortreeveExceptionsBreakGuardrail
        expr: sum by (guardrail) (portreeve_exception_violations) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} stored exceptions break the guardrail {{ $labels.guardrail }}, and Kyverno still honours them."
      - alert: PortreeveBypassNotReady
        expr: max by (bypass) (portreeve_bypass_ready) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The exceptions of PolicyBypass {{ $labels.bypass }} are not as they should be.
      - alert: PortreeveAuditFailing
        expr: sum(rate(portreeve_audit_errors_total[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Some audit reports cannot be brought up to date.
