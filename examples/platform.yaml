# What the platform team applies once.
apiVersion: portreeve.dev/v1alpha1
kind: AwsConfig
metadata: {name: default, namespace: portreeve-system}
spec:
  tags: {cost-center: platform}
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
      - Effect: Allow
        Action: ["sqs:SendMessage", "sqs:ReceiveMessage", "sqs:DeleteMessage"]
        # In any region and account. {{account}} in place of the second * keeps teams to your own.
        Resource: "arn:aws:sqs:*:*:{{namespace}}_*"
  maxRoles: 20
---
apiVersion: portreeve.dev/v1alpha1
kind: ExceptionGuardrail
metadata: {name: teams}
spec:
  requiredAnnotations: ["portreeve.dev/reason"]
---
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: Namespace
metadata: {name: payroll}
