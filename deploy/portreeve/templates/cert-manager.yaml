{{- if eq .Values.certificate.source "cert-manager" }}
{{- $namespace := .Release.Namespace }}
{{- if not .Values.certificate.issuerRef }}
# A long-lived CA, so that renewing the serving certificate leaves the bundle as it is.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: portreeve-self-signed, namespace: {{ quote $namespace }}}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: portreeve-ca, namespace: {{ quote $namespace }}}
spec:
  isCA: true
  commonName: portreeve-ca
  secretName: portreeve-ca
  duration: 87600h
  # With the same key, a renewed CA still vouches for the certificate being served.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: portreeve-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: portreeve-ca, namespace: {{ quote $namespace }}}
spec:
  ca: {secretName: portreeve-ca}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: portreeve, namespace: {{ quote $namespace }}}
spec:
  secretName: {{ quote .Values.certificate.secretName }}
  dnsNames: [portreeve.{{ $namespace }}.svc]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256}
  issuerRef: {{ .Values.certificate.issuerRef | default (dict "kind" "Issuer" "name" "portreeve-ca") | toJson }}
{{- end }}
