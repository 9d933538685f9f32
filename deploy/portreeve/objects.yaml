# The objects of an install. `portreeve manifests` and the chart both start from this file: they
# put the real namespace in place of the default one, and fill in what each feature needs.
serviceAccount:
  apiVersion: v1
  kind: ServiceAccount
  metadata:
    name: portreeve
    namespace: "portreeve-system"
    labels: &labels
      app.kubernetes.io/name: portreeve

clusterRole:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    name: portreeve
    labels: *labels
    annotations:
      portreeve.dev/accept: |
        KSV-0114: Writes its CA bundle into the webhook configurations that ask for it.
  rules: []

clusterRoleBinding:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata:
    name: portreeve
    labels: *labels
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: portreeve}
  subjects: &subjects
    - {kind: ServiceAccount, name: portreeve, namespace: "portreeve-system"}

role:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata:
    name: portreeve
    namespace: "portreeve-system"
    labels: *labels
    annotations:
      portreeve.dev/accept: |
        KSV-0048: Runs Conftest or Polaris in Jobs, when an AuditConfig asks for that.
        KSV-0113: Creates Secrets for its certificates and for scans, and reads only its own two.
  rules: []

roleBinding:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata:
    name: portreeve
    namespace: "portreeve-system"
    labels: *labels
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: portreeve}
  subjects: *subjects

service:
  apiVersion: v1
  kind: Service
  metadata:
    name: portreeve
    namespace: "portreeve-system"
    labels: *labels
  spec:
    selector: *labels
    ports:
      - {name: webhook, port: 443, targetPort: webhook}
      - {name: http, port: 8080, targetPort: http}

deployment:
  apiVersion: apps/v1
  kind: Deployment
  metadata:
    name: portreeve
    namespace: "portreeve-system"
    labels: *labels
    annotations:
      portreeve.dev/accept: |
        KSV-0011: A CPU limit would throttle admission, and so the API server's writes.
        KSV-0020,KSV-0021: The image runs as 65532; OpenShift refuses a pod that names its own IDs.
  spec:
    replicas: 2
    strategy:
      type: RollingUpdate
      rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    selector:
      matchLabels: *labels
    template:
      metadata:
        labels: *labels
      spec:
        serviceAccountName: portreeve
        enableServiceLinks: false # or the Service would set PORTREEVE_* variables of its own
        terminationGracePeriodSeconds: 45
        nodeSelector:
          kubernetes.io/os: linux
        topologySpreadConstraints:
          - topologyKey: kubernetes.io/hostname
            maxSkew: 1
            whenUnsatisfiable: ScheduleAnyway
            labelSelector:
              matchLabels: *labels
        securityContext:
          runAsNonRoot: true
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: portreeve
            image: ""
            args: []
            env:
              - name: POD_NAMESPACE
                valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            ports:
              - {name: webhook, containerPort: 9443}
              - {name: http, containerPort: 8080}
            readinessProbe:
              httpGet: {path: /readyz, port: http}
              periodSeconds: 2
              timeoutSeconds: 2
            livenessProbe:
              httpGet: {path: /healthz, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
            resources:
              requests: {cpu: 50m, memory: 64Mi}
              limits: {memory: 512Mi}
            securityContext:
              allowPrivilegeEscalation: false
              readOnlyRootFilesystem: true
              capabilities: {drop: [ALL]}
            volumeMounts:
              - name: openshift-token
                mountPath: /var/run/secrets/openshift/serviceaccount
                readOnly: true
        volumes:
          # What an OpenShift cluster in STS mode exchanges for AWS credentials. Unused elsewhere.
          - name: openshift-token
            projected:
              sources:
                - serviceAccountToken: {audience: openshift, path: token}

# What the container gains when a ConfigMap of more CAs is named. The image's own stay trusted.
trustedCa:
  variable: {name: SSL_CERT_DIR, value: "/etc/ssl/certs:/var/run/portreeve/trusted-ca"}
  mount: {name: trusted-ca, mountPath: /var/run/portreeve/trusted-ca, readOnly: true}

disruptionBudget:
  apiVersion: policy/v1
  kind: PodDisruptionBudget
  metadata:
    name: portreeve
    namespace: "portreeve-system"
    labels: *labels
  spec:
    maxUnavailable: 1
    unhealthyPodEvictionPolicy: AlwaysAllow
    selector:
      matchLabels: *labels

mutatingWebhooks:
  apiVersion: admissionregistration.k8s.io/v1
  kind: MutatingWebhookConfiguration
  metadata:
    name: portreeve
    labels: *labels
  webhooks: []

validatingWebhooks:
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingWebhookConfiguration
  metadata:
    name: portreeve
    labels: *labels
  webhooks: []
