{{- if .Values.teamAccess }}
{{- if not (has "iam" .Values.features) }}
  {{- fail "teamAccess is about Iamroles, so features must include iam" }}
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: portreeve-read-guardrails
rules:
  - apiGroups: [portreeve.dev]
    resources: [iamguardrails, iamexemptions]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: portreeve-read-guardrails
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: portreeve-read-guardrails}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: portreeve-view-iamroles
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [iammanager.keikoproj.io]
    resources: [iamroles]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: portreeve-edit-iamroles
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  # Not iamroles/status, which is Portreeve's to write.
  - apiGroups: [iammanager.keikoproj.io]
    resources: [iamroles]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
{{- end }}
