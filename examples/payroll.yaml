# Three objects that each pass on their own, and are dangerous together.
apiVersion: iammanager.keikoproj.io/v1alpha1
kind: Iamrole
metadata:
  name: reports
  namespace: payroll
  annotations: {iam.amazonaws.com/irsa-service-account: reports}
spec:
  PolicyDocument:
    Statement:
      - Effect: Allow
        Action: ["s3:GetObject"]
        Resource: ["arn:aws:s3:::acme-payroll/*"]
---
apiVersion: kyverno.io/v2
kind: PolicyException
metadata:
  name: debugging
  namespace: payroll
  annotations: {portreeve.dev/reason: Profiling the monthly run.}
spec:
  exceptions:
    - {policyName: disallow-privileged-containers, ruleNames: ["*"]}
  match:
    any:
      - resources: {kinds: [Pod, Deployment], namespaces: [payroll]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: reports, namespace: payroll}
spec:
  selector: {matchLabels: {app: reports}}
  template:
    metadata: {labels: {app: reports}}
    spec:
      serviceAccountName: reports
      containers:
        - name: reports
          image: payroll-reports:4.0.1
          securityContext: {privileged: true}
