{{/* objects.yaml, in this release's namespace. */}}
{{- define "portreeve.objects" -}}
{{ .Files.Get "objects.yaml" | replace "portreeve-system" .Release.Namespace }}
{{- end }}

{{/* The CRDs, rules and webhooks of the enabled features, joined. */}}
{{- define "portreeve.needs" -}}
{{- $needs := dict "crds" list "clusterRules" list "ownRules" list "mutating" list "validating" list }}
{{- range $path, $_ := .Files.Glob "generated/parts/*.yaml" }}
  {{- $part := $.Files.Get $path | fromYaml }}
  {{- $wanted := empty $part.features }}
  {{- range $part.features }}
    {{- $wanted = or $wanted (has . $.Values.features) (has . $.Values.admit) }}
  {{- end }}
  {{- if eq $part.name "certs" }}
    {{- $wanted = eq $.Values.certificate.source "builtin" }}
  {{- end }}
  {{- if $wanted }}
    {{- range $key, $list := $needs }}
      {{- $_ := set $needs $key (concat $list (get $part $key)) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toYaml $needs }}
{{- end }}

{{/*
Points an object's clientConfigs at this release, and marks it for the one injector that is to
write its bundle. Takes the root, the object and the clientConfigs, and changes them in place.
*/}}
{{- define "portreeve.connect" -}}
{{- $root := index . 0 }}
{{- $metadata := (index . 1).metadata }}
{{- $certificate := $root.Values.certificate }}
{{- range index . 2 }}
  {{- $_ := set .service "namespace" $root.Release.Namespace }}
  {{- if eq $certificate.source "secret" }}
    {{- $pem := required "certificate.caBundle must hold the PEM of the CA that signed your certificate" $certificate.caBundle }}
    {{- $_ := set . "caBundle" (b64enc $pem) }}
  {{- end }}
{{- end }}
{{- $_ := unset $metadata.labels "portreeve.dev/inject-ca" }}
{{- $marks := dict
  "builtin" (dict "labels" (dict "portreeve.dev/inject-ca" "true"))
  "cert-manager" (dict "annotations" (dict "cert-manager.io/inject-ca-from" (printf "%s/portreeve" $root.Release.Namespace)))
  "openshift" (dict "annotations" (dict "service.beta.openshift.io/inject-cabundle" "true"))
  "secret" dict }}
{{- $_ := merge $metadata (get $marks $certificate.source) }}
{{- end }}

{{/* The metadata of an optional monitoring object. */}}
{{- define "portreeve.monitoringMetadata" -}}
name: portreeve
namespace: {{ quote .Release.Namespace }}
labels:
  {{- merge (dict "app.kubernetes.io/name" "portreeve") .Values.monitoring.labels | toYaml | nindent 2 }}
{{- end }}
