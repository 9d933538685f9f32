{{- $objects := include "portreeve.objects" . | fromYaml }}
{{- $needs := include "portreeve.needs" . | fromYaml }}
{{- range $type := list "mutating" "validating" }}
  {{- $configuration := set (get $objects (print $type "Webhooks")) "webhooks" (get $needs $type | default list) }}
  {{- $clientConfigs := list }}
  {{- range $configuration.webhooks }}
    {{- $clientConfigs = append $clientConfigs .clientConfig }}
  {{- end }}
  {{- include "portreeve.connect" (list $ $configuration $clientConfigs) }}
---
{{ toYaml $configuration }}
{{- end }}
