# Lets the AWS Load Balancer Controller manage load balancers and their security groups. It needs
# add-ons.yaml, and no escalation path.
apiVersion: portreeve.dev/v1alpha1
kind: IamExemption
metadata: {name: aws-load-balancer-controller}
spec:
  guardrails: [add-ons]
  namespaces: [kube-system]
  roles: [aws-load-balancer-controller]
  reason: The controller turns Ingresses and Services into load balancers.
  grants:
    Version: "2012-10-17"
    Statement:
      - Effect: Allow
        Action: "elasticloadbalancing:*"
        Resource: "*"
      - Effect: Allow
        Action:
          - ec2:CreateSecurityGroup
          - ec2:DeleteSecurityGroup
          - ec2:AuthorizeSecurityGroupIngress
          - ec2:RevokeSecurityGroupIngress
          - ec2:GetCoipPoolUsage
          - ec2:GetSecurityGroupsForVpc
        Resource: "*"
      - Effect: Allow
        Action: ["ec2:CreateTags", "ec2:DeleteTags"]
        Resource: "arn:aws:ec2:*:*:security-group/*"
      - Effect: Allow
        Action: "iam:CreateServiceLinkedRole"
        Resource: "*"
        Condition: {StringEquals: {iam:AWSServiceName: elasticloadbalancing.amazonaws.com}}
      # Certificates, sign-in and protection for a listener.
      - Effect: Allow
        Action:
          - acm:DescribeCertificate
          - acm:ListCertificates
          - iam:GetServerCertificate
          - iam:ListServerCertificates
          - cognito-idp:DescribeUserPoolClient
          - shield:*Protection
          - shield:GetSubscriptionState
          - waf-regional:*ssociateWebACL
          - waf-regional:GetWebACL*
          - wafv2:*ssociateWebACL
          - wafv2:GetWebACL*
        Resource: "*"
