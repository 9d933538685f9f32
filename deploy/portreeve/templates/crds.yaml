{{- if and .Values.withV1beta1 (not (has "iam" .Values.features)) }}
  {{- fail "withV1beta1 adds a version of Iamrole, so features must include iam" }}
{{- end }}
{{- range $crd := (include "portreeve.needs" . | fromYaml).crds }}
  {{- if and $.Values.withV1beta1 (eq $crd.spec.names.kind "Iamrole") }}
    {{- $crd = $.Files.Get "generated/iamroles-v1beta1.yaml" | fromYaml }}
    {{- include "portreeve.connect" (list $ $crd (list $crd.spec.conversion.webhook.clientConfig)) }}
  {{- end }}

  {{- /* The report CRDs are shared with trivy-operator: leave alone any that another installed. */}}
  {{- $theirs := false }}
  {{- if eq $crd.spec.group "aquasecurity.github.io" }}
    {{- with lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
      {{- $theirs = ne (dig "metadata" "annotations" "meta.helm.sh/release-name" "" .) $.Release.Name }}
    {{- end }}
  {{- end }}

  {{- /* Deleting a CRD deletes every object of its kind, so no tool may prune one. */}}
  {{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
  {{- if not $theirs }}
---
{{ merge $crd (dict "metadata" (dict "annotations" $keep)) | toYaml }}
  {{- end }}
{{- end }}
