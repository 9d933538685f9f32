{{- $objects := include "portreeve.objects" . | fromYaml }}
{{- $needs := include "portreeve.needs" . | fromYaml }}
{{- $_ := set $objects.clusterRole "rules" $needs.clusterRules }}
{{- $_ := set $objects.role "rules" $needs.ownRules }}
{{- with .Values.serviceAccount.annotations }}
  {{- $_ := set $objects.serviceAccount.metadata "annotations" . }}
{{- end }}
{{- range list "serviceAccount" "clusterRole" "clusterRoleBinding" "role" "roleBinding" }}
---
{{ get $objects . | toYaml }}
{{- end }}
