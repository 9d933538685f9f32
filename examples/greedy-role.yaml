# Refused: "s3:*" goes beyond what the guardrail "teams" allows.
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
        Action: ["s3:*"]
        Resource: ["arn:aws:s3:::acme-shop/*"]
