{{- $metadata := include "portreeve.monitoringMetadata" . | fromYaml }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{ toJson $metadata }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: portreeve}
  endpoints:
    # A finding's namespace is the audited object's, not Portreeve's.
    - {port: http, honorLabels: true}
{{- end }}

{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ toJson $metadata }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{ merge $metadata (dict "labels" (dict "grafana_dashboard" "1")) | toJson }}
data:
  portreeve.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
