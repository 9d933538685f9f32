# A starting point for teams' namespaces: those with the label tier=tenant.
#
# Each name ends the namespace with a character that no namespace can hold, so that "shop" gets
# nothing of "shop-eu". Label a Namespace team=NAME for the team's shared secrets, and annotate it
# with example.com/kms-keys=ARN,ARN for keys that it may use directly.
apiVersion: portreeve.dev/v1alpha1
kind: IamGuardrail
metadata: {name: tenant}
spec:
  namespaceSelector: {matchLabels: {tier: tenant}}
  ceiling:
    Version: "2012-10-17"
    Statement:
      - Effect: Allow
        Action: ["s3:Get*", "s3:List*", "s3:PutObject", "s3:PutObjectTagging", "s3:DeleteObject*", "s3:AbortMultipartUpload"]
        Resource: "arn:aws:s3:::acme.{{namespace}}.*"
      - Effect: Allow
        Action: ["sqs:SendMessage", "sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:ChangeMessageVisibility", "sqs:Get*"]
        Resource: "arn:aws:sqs:{{region}}:{{account}}:{{namespace}}_*"
      - Effect: Allow
        Action: "sns:Publish"
        Resource: "arn:aws:sns:{{region}}:{{account}}:{{namespace}}_*"
      - Effect: Allow
        Action: ["dynamodb:*Item", "dynamodb:Query", "dynamodb:Scan", "dynamodb:DescribeTable"]
        Resource: "arn:aws:dynamodb:{{region}}:{{account}}:table/{{namespace}}.*"
      - Effect: Allow
        Action: ["secretsmanager:GetSecretValue", "secretsmanager:DescribeSecret"]
        Resource:
          - "arn:aws:secretsmanager:{{region}}:{{account}}:secret:namespaces/{{namespace}}/*"
          - "arn:aws:secretsmanager:{{region}}:{{account}}:secret:teams/{{labels.team}}/*"
      - Effect: Allow
        Action: ["kms:Decrypt", "kms:GenerateDataKey*"]
        Resource: "*"
        Condition: {StringLike: {kms:ViaService: "*.{{region}}.amazonaws.com"}}
      - Effect: Allow
        Action: ["kms:Encrypt", "kms:Decrypt", "kms:GenerateDataKey*", "kms:DescribeKey"]
        Resource: "{{annotations.example.com/kms-keys}}"
      - Effect: Allow
        Action: ["iam:PassRole", "sts:AssumeRole"]
        Resource: "arn:aws:iam::{{account}}:role/k8s-{{cluster}}.{{namespace}}.*"
      - Effect: Allow
        Action: ["cloudwatch:PutMetricData", "xray:PutTraceSegments", "xray:PutTelemetryRecords"]
        Resource: "*"
  maxRoles: 20
