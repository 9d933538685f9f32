{{- if and .Values.withV1beta1 (not (has "iam" .Values.features)) }}
  {{- fail "withV1beta1 adds a version of Iamrole, so features must include iam" }}
{{- end }}
{{- range $crd := (include "portreeve.needs" . | fromYaml).crds }}
  {{- if and $.Values.withV1beta1 (eq $crd.spec.names.kind "Iamrole") }}
    {{- $crd = $.Files.Get "generated/iamroles-v1beta1.yaml" | fromYaml }}
    {{- include "portreeve.connect" (list $ $crd (list $crd.spec.conversion.webhook.clientConfig)) }}
  {{- end }}
---
{{ toYaml $crd }}
{{- end }}
