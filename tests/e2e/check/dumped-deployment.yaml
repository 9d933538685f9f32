# One item of the list that `kubectl get deployments --output yaml` prints.
- apiVersion: apps/v1
  kind: Deployment
  metadata:
    annotations:
      deployment.kubernetes.io/revision: "3"
      kubectl.kubernetes.io/last-applied-configuration: APPLIED
    creationTimestamp: "2026-01-01T00:00:00Z"
    generation: 3
    labels: {app: NAME, team: shop, version: v1}
    name: NAME
    namespace: shop
    resourceVersion: "12345"
    uid: 0b7c1c0e-5a52-4a0e-9d53-6f1f0c7c2a11
  spec:
    replicas: 2
    selector: {matchLabels: {app: NAME}}
    strategy: {rollingUpdate: {maxSurge: 25%, maxUnavailable: 25%}, type: RollingUpdate}
    template:
      metadata: {labels: {app: NAME, team: shop}}
      spec:
        containers:
        - env: [{name: LOG, value: info}, {name: TOKEN, valueFrom: {secretKeyRef: {key: a, name: b}}}]
          image: NAME:1.4.2
          imagePullPolicy: IfNotPresent
          livenessProbe: {httpGet: {path: /healthz, port: 8080}, periodSeconds: 10}
          name: app
          ports: [{containerPort: 8080, protocol: TCP}]
          resources: {limits: {memory: 256Mi}, requests: {cpu: 100m, memory: 128Mi}}
          volumeMounts: [{mountPath: /etc/app, name: config}]
        dnsPolicy: ClusterFirst
        restartPolicy: Always
        securityContext: {}
        volumes: [{configMap: {defaultMode: 420, name: NAME}, name: config}]
  status:
    conditions:
    - {message: Deployment has minimum availability., status: "True", type: Available}
    - {message: The ReplicaSet has progressed., status: "True", type: Progressing}
    replicas: 2
