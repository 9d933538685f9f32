# One dangerous combination, and its harmless and half-dangerous neighbours.
apiVersion: v1
kind: Namespace
metadata: {name: finance}
---
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: iammanager.keikoproj.io/v1alpha1
kind: Iamrole
metadata:
  name: reports
  namespace: finance
  annotations: {iam.amazonaws.com/irsa-service-account: reports}
spec:
  PolicyDocument:
    Statement:
      - {Effect: Allow, Action: ["ses:SendEmail"], Resource: ["*"]}
      - {Effect: Allow, Action: ["s3:Get*"], Resource: ["arn:aws:s3:::payroll/*"]}
---
apiVersion: kyverno.io/v2
kind: PolicyException
metadata: {name: debugging, namespace: finance}
spec:
  exceptions: [{policyName: disallow-privileged-containers, ruleNames: ["*"]}]
  match:
    any: [{resources: {kinds: [Deployment, Pod], namespaces: [finance], names: ["reports*"]}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: reports, namespace: finance}
spec:
  selector: {matchLabels: {app: reports}}
  template:
    metadata: {labels: {app: reports}}
    spec:
      serviceAccountName: reports
      containers: [{name: app, image: "reports:4", securityContext: {privileged: true}}]
---
apiVersion: iammanager.keikoproj.io/v1alpha1
kind: Iamrole
metadata:
  name: orders
  namespace: shop
  annotations: {iam.amazonaws.com/irsa-service-account: orders}
spec:
  PolicyDocument:
    Statement:
      - {Effect: Allow, Action: ["sqs:SendMessage"], Resource: ["arn:aws:sqs:*:*:orders"]}
      - {Effect: Allow, Action: ["logs:PutLogEvents", "ses:SendEmail"], Resource: ["*"]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: orders, namespace: shop}
spec:
  selector: {matchLabels: {app: orders}}
  template:
    metadata: {labels: {app: orders}}
    spec:
      serviceAccountName: orders
      containers: [{name: app, image: "orders:12"}]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: backup
  namespace: shop
  annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/made-by-hand"}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: backup, namespace: shop}
spec:
  schedule: "0 3 * * *"
  jobTemplate:
    spec:
      template:
        spec:
          serviceAccountName: backup
          restartPolicy: Never
          containers: [{name: app, image: "backup:1"}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: agent
  namespace: shop
  annotations: {portreeve.dev/accept: "KSV-0010: Profiles every process."}
spec:
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}}
    spec:
      hostPID: true
      containers: [{name: app, image: "agent:2"}]
