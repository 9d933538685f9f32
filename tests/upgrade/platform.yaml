# What a platform team stored with the release.
apiVersion: v1
kind: Namespace
metadata: {name: shop, labels: {tier: team}}
---
apiVersion: v1
kind: Namespace
metadata:
  name: tools
  annotations: {iammanager.keikoproj.io/privileged: "true"}
---
apiVersion: portreeve.dev/v1alpha1
kind: AwsConfig
metadata: {name: default, namespace: portreeve-system}
spec:
  tags: {cost-center: platform}
  roles:
    permissionsBoundary: team-boundary
    managedPolicies: [team-baseline]
    defaultTrustPolicy:
      Version: "2012-10-17"
      Statement:
        - {Effect: Allow, Action: "sts:AssumeRole", Principal: {AWS: "arn:aws:iam::123456789012:role/nodes"}}
---
apiVersion: portreeve.dev/v1alpha1
kind: AuditConfig
metadata: {name: default, namespace: portreeve-system}
spec:
  namespaces: {include: [shop]}
  disabledChecks: [KSV-0011]
---
apiVersion: portreeve.dev/v1alpha1
kind: IamGuardrail
metadata: {name: teams}
spec:
  ceiling:
    Version: "2012-10-17"
    Statement:
      - Effect: Allow
        Action: ["s3:Get*", "s3:List*", "s3:PutObject"]
        Resource: ["arn:aws:s3:::acme-{{namespace}}", "arn:aws:s3:::acme-{{namespace}}/*"]
      - {Effect: Allow, Action: "sqs:*Message", Resource: "arn:aws:sqs:*:*:{{namespace}}_*"}
  trust:
    services: [lambda.amazonaws.com]
  tagKeys: [team, tier]
  allowRetainAndPause: true
  maxRoles: 20
---
apiVersion: portreeve.dev/v1alpha1
kind: ExceptionGuardrail
metadata: {name: teams}
spec:
  namespaceSelector: {matchLabels: {tier: team}}
  requiredAnnotations: [portreeve.dev/reason]
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: labels}
spec:
  background: false
  rules:
    - name: team
      match: {any: [{resources: {kinds: [Pod]}}]}
      validate: {failureAction: Enforce, deny: {}}
---
apiVersion: portreeve.dev/v1alpha1
kind: PolicyBypass
metadata: {name: installer}
spec:
  subjects: [{kind: ServiceAccount, namespace: tools, name: installer}]
  kinds: [Pod]
  exception: {namespace: tools, name: installer}
