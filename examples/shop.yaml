# A team with one modest role and one hardened workload.
apiVersion: iammanager.keikoproj.io/v1alpha1
kind: Iamrole
metadata:
  name: api
  namespace: shop
  annotations: {iam.amazonaws.com/irsa-service-account: api}
spec:
  PolicyDocument:
    Statement:
      - Effect: Allow
        Action: ["sqs:SendMessage"]
        Resource: ["arn:aws:sqs:*:*:shop_orders"]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: api, namespace: shop}
spec:
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec:
      serviceAccountName: api
      securityContext:
        runAsNonRoot: true
        runAsUser: 20000
        runAsGroup: 20000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: api
          image: shop-api:1.4.2
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {cpu: 500m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
