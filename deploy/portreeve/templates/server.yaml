{{- $objects := include "portreeve.objects" . | fromYaml }}
{{- $deployment := $objects.deployment }}
{{- $pod := $deployment.spec.template }}
{{- $container := first $pod.spec.containers }}

{{- $args := list "serve" (print "--features=" (join "," .Values.features)) }}
{{- with .Values.clusterName }}
  {{- $args = append $args (print "--cluster-name=" .) }}
{{- end }}
{{- with .Values.admit }}
  {{- if not (has "iam" $.Values.features) }}
    {{- fail "admit applies the IamGuardrails, so features must include iam" }}
  {{- end }}
  {{- $args = append $args (print "--admit=" (join "," .)) }}
{{- end }}
{{- if .Values.iamManagerConfig }}
  {{- $args = append $args "--iam-manager-config" }}
{{- end }}
{{- range $port := $container.ports }}
  {{- $number := get $.Values.ports $port.name | int }}
  {{- if ne $number (int $port.containerPort) }}
    {{- $args = append $args (printf "--%s-listen=[::]:%d" $port.name $number) }}
    {{- $_ := set $port "containerPort" $number }}
  {{- end }}
  {{- if $.Values.hostNetwork }}
    {{- $_ := set $port "hostPort" $number }}
  {{- end }}
{{- end }}

{{- if ne .Values.certificate.source "builtin" }}
  {{- $folder := "/var/run/secrets/portreeve/tls" }}
  {{- $args = append $args (print "--cert-dir=" $folder) }}
  {{- $_ := set $container "volumeMounts" (append $container.volumeMounts (dict "name" "tls" "mountPath" $folder "readOnly" true)) }}
  {{- $_ := set $pod.spec "volumes" (append $pod.spec.volumes (dict "name" "tls" "secret" (dict "secretName" .Values.certificate.secretName))) }}
{{- end }}
{{- if eq .Values.certificate.source "openshift" }}
  {{- $_ := set $objects.service.metadata "annotations" (dict "service.beta.openshift.io/serving-cert-secret-name" .Values.certificate.secretName) }}
{{- end }}

{{- with .Values.trustedCa }}
  {{- $ca := $objects.trustedCa }}
  {{- $_ := set $container "env" (append $container.env $ca.variable) }}
  {{- $_ := set $container "volumeMounts" (append $container.volumeMounts $ca.mount) }}
  {{- $_ := set $pod.spec "volumes" (append $pod.spec.volumes (dict "name" $ca.mount.name "configMap" (dict "name" .))) }}
{{- end }}

{{- if .Values.hostNetwork }}
  {{- $_ := merge $pod.spec (dict "hostNetwork" true "dnsPolicy" "ClusterFirstWithHostNet") }}
  {{- $annotations := $deployment.metadata.annotations }}
  {{- $accepted := print (get $annotations "portreeve.dev/accept") "KSV-0009,KSV-0024: The control plane cannot reach pod addresses.\n" }}
  {{- $_ := set $annotations "portreeve.dev/accept" $accepted }}
{{- end }}

{{- $_ := set $container "image" (.Values.image | default (print "portreeve:" .Chart.AppVersion)) }}
{{- $_ := set $container "args" (concat $args .Values.extraArgs) }}
{{- $_ := set $container "env" (concat $container.env .Values.env) }}
{{- $_ := mergeOverwrite $container.resources .Values.resources }}
{{- $_ := set $deployment.spec "replicas" .Values.replicas }}
{{- $_ := merge $pod.metadata.labels .Values.podLabels }}
{{- with .Values.podAnnotations }}
  {{- $_ := set $pod.metadata "annotations" . }}
{{- end }}
{{- $_ := merge $pod.spec.nodeSelector .Values.nodeSelector }}
{{- range $field := list "imagePullSecrets" "tolerations" "affinity" "priorityClassName" }}
  {{- with get $.Values $field }}
    {{- $_ := set $pod.spec $field . }}
  {{- end }}
{{- end }}

{{- range list $objects.service $deployment $objects.disruptionBudget }}
---
{{ toYaml . }}
{{- end }}
