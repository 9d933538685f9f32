# The roles of cluster.yaml's account, as `aws iam get-account-authorization-details` prints them.
#
#   portreeve explain -f examples/acme --oidc-issuer https://oidc.example.com/id/TEST
RoleDetailList:
  - RoleName: tf-web
    Arn: arn:aws:iam::123456789012:role/tf-web
    AssumeRolePolicyDocument:
      Version: "2012-10-17"
      Statement:
        - Effect: Allow
          Action: sts:AssumeRoleWithWebIdentity
          Principal: {Federated: "arn:aws:iam::123456789012:oidc-provider/oidc.example.com/id/TEST"}
          Condition:
            StringEquals: {"oidc.example.com/id/TEST:sub": "system:serviceaccount:site:web"}
    RolePolicyList:
      - PolicyName: main
        PolicyDocument:
          Version: "2012-10-17"
          Statement:
            - {Effect: Allow, Action: "s3:GetObject", Resource: "arn:aws:s3:::acme-site/*"}
    AttachedManagedPolicies: []
  - RoleName: tf-checkout
    Arn: arn:aws:iam::123456789012:role/tf-checkout
    AssumeRolePolicyDocument:
      Version: "2012-10-17"
      Statement:
        - Effect: Allow
          Action: sts:AssumeRoleWithWebIdentity
          Principal: {Federated: "arn:aws:iam::123456789012:oidc-provider/oidc.example.com/id/TEST"}
          Condition:
            StringEquals: {"oidc.example.com/id/TEST:sub": "system:serviceaccount:shop:checkout"}
    RolePolicyList:
      - PolicyName: main
        PolicyDocument:
          Version: "2012-10-17"
          Statement:
            - {Effect: Allow, Action: "s3:*", Resource: "arn:aws:s3:::acme-shop/*"}
    AttachedManagedPolicies: []
  - RoleName: tf-deploy
    Arn: arn:aws:iam::123456789012:role/tf-deploy
    AssumeRolePolicyDocument:
      Version: "2012-10-17"
      Statement:
        - Effect: Allow
          Action: sts:AssumeRoleWithWebIdentity
          Principal: {Federated: "arn:aws:iam::123456789012:oidc-provider/oidc.example.com/id/TEST"}
          Condition:
            StringEquals: {"oidc.example.com/id/TEST:sub": "system:serviceaccount:ci:deployer"}
    RolePolicyList:
      - PolicyName: main
        PolicyDocument:
          Version: "2012-10-17"
          Statement:
            - {Effect: Allow, Action: "cloudfront:CreateInvalidation", Resource: "*"}
    AttachedManagedPolicies: []
  - RoleName: tf-finance
    Arn: arn:aws:iam::123456789012:role/tf-finance
    AssumeRolePolicyDocument:
      Version: "2012-10-17"
      Statement:
        - Effect: Allow
          Action: sts:AssumeRole
          Principal: {AWS: "arn:aws:iam::123456789012:role/tf-deploy"}
    RolePolicyList:
      - PolicyName: main
        PolicyDocument:
          Version: "2012-10-17"
          Statement:
            - {Effect: Allow, Action: "s3:Get*", Resource: "*"}
    AttachedManagedPolicies: []
Policies: []
