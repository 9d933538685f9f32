# What teams stored with the release. This ServiceAccount is there before its role.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: api
  namespace: shop
  annotations: {example.com/owner: shop}
---
apiVersion: iammanager.keikoproj.io/v1alpha1
kind: Iamrole
metadata:
  name: api
  namespace: shop
  annotations:
    iam.amazonaws.com/irsa-service-account: api
    iammanager.keikoproj.io/tags: team=shop floor;;tier=1
spec:
  PolicyDocument:
    Statement:
      - {Effect: Allow, Action: ["sqs:SendMessage"], Resource: ["arn:aws:sqs:*:*:shop_orders"]}
---
apiVersion: iammanager.keikoproj.io/v1alpha1
kind: Iamrole
metadata:
  name: workers
  namespace: shop
  annotations:
    iam.amazonaws.com/irsa-service-account: packer, labeller,shipper,biller
    portreeve.dev/deletion-policy: Retain
spec:
  PolicyDocument:
    Version: "2012-10-17"
    Statement:
      - {Sid: Read, Effect: Allow, Action: "s3:Get*", Resource: "arn:aws:s3:::acme-shop/day books/*"}
      - Effect: Allow
        Action: s3:ListBucket
        Resource: arn:aws:s3:::acme-shop
        Condition:
          NumericLessThanEquals: {s3:max-keys: 100}
          StringLike: {s3:prefix: ["home/${aws:userid}/*"]}
      - Effect: Deny
        NotAction: "s3:ListBucket"
        Resource: "*"
        Condition:
          Bool: {aws:SecureTransport: false}
---
# It takes the platform's trust policy, and its role's name is shortened with a hash.
apiVersion: iammanager.keikoproj.io/v1alpha1
kind: Iamrole
metadata: {name: nightly-export-of-every-order-to-the-warehouse-and-the-auditors, namespace: shop}
spec:
  PolicyDocument:
    Statement:
      - {Effect: Allow, Action: ["s3:PutObject"], Resource: ["arn:aws:s3:::acme-shop/exports/*"]}
---
apiVersion: iammanager.keikoproj.io/v1alpha1
kind: Iamrole
metadata:
  name: thumbnails
  namespace: shop
  annotations:
    iam.amazonaws.com/irsa-service-account: thumbnails
    iammanager.keikoproj.io/additional-role: fn
spec:
  PolicyDocument:
    Statement:
      - {Effect: Allow, Action: ["s3:GetObject"], Resource: ["arn:aws:s3:::acme-shop/photos/*"]}
  AssumeRolePolicyDocument:
    Statement:
      - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}
---
apiVersion: iammanager.keikoproj.io/v1alpha1
kind: Iamrole
metadata: {name: reports, namespace: shop}
spec:
  PolicyDocument:
    Statement:
      - {Effect: Allow, Action: ["s3:GetObject"], Resource: ["arn:aws:s3:::acme-shop/reports/*"]}
  AssumeRolePolicyDocument:
    Statement:
      - Effect: Allow
        Action: sts:AssumeRoleWithWebIdentity
        Principal: {Federated: "arn:aws:iam::123456789012:oidc-provider/oidc.example.com/id/TEST"}
        Condition:
          StringLike: {"oidc.example.com/id/TEST:sub": "system:serviceaccount:shop:*"}
---
apiVersion: iammanager.keikoproj.io/v1alpha1
kind: Iamrole
metadata:
  name: installer
  namespace: tools
  annotations: {iam.amazonaws.com/irsa-service-account: installer}
spec:
  RoleName: platform-installer
  PolicyDocument:
    Statement:
      - {Effect: Allow, Action: ["s3:GetObject"], Resource: ["arn:aws:s3:::acme-tools/*"]}
---
apiVersion: kyverno.io/v2
kind: PolicyException
metadata:
  name: old-jobs
  namespace: shop
  annotations: {portreeve.dev/reason: They predate the label., portreeve.dev/expires: "2099-01-01"}
spec:
  exceptions: [{policyName: labels, ruleNames: [team]}]
  match: {any: [{resources: {kinds: [Pod], namespaces: [shop]}}]}
