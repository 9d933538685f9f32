# Roles of the shape that the two add-ons' manuals give.
apiVersion: iammanager.keikoproj.io/v1alpha1
kind: Iamrole
metadata:
  name: karpenter
  namespace: kube-system
  annotations: {iam.amazonaws.com/irsa-service-account: karpenter}
spec:
  PolicyDocument:
    Statement:
      - Effect: Allow
        Action: [ec2:RunInstances, ec2:CreateFleet]
        Resource: ["arn:aws:ec2:eu-west-1::image/*", "arn:aws:ec2:eu-west-1:*:subnet/*", "arn:aws:ec2:eu-west-1:*:security-group/*"]
      - Effect: Allow
        Action: [ec2:RunInstances, ec2:CreateFleet, ec2:CreateLaunchTemplate]
        Resource: &made ["arn:aws:ec2:eu-west-1:*:fleet/*", "arn:aws:ec2:eu-west-1:*:instance/*", "arn:aws:ec2:eu-west-1:*:launch-template/*"]
        Condition:
          StringEquals: {aws:RequestTag/kubernetes.io/cluster/lab: owned}
          StringLike: {aws:RequestTag/karpenter.sh/nodepool: "*"}
      - Effect: Allow
        Action: ec2:CreateTags
        Resource: *made
        Condition: {StringEquals: {ec2:CreateAction: [RunInstances, CreateFleet]}}
      - Effect: Allow
        Action: [ec2:TerminateInstances, ec2:DeleteLaunchTemplate]
        Resource: *made
        Condition: &owned {StringEquals: {aws:ResourceTag/kubernetes.io/cluster/lab: owned}}
      - Effect: Allow
        Action: [iam:AddRoleToInstanceProfile, iam:DeleteInstanceProfile]
        Resource: "arn:aws:iam::111122223333:instance-profile/*"
        Condition: *owned
      - Effect: Allow
        Action: iam:PassRole
        Resource: "arn:aws:iam::111122223333:role/KarpenterNodeRole-lab"
        Condition: {StringEquals: {iam:PassedToService: ec2.amazonaws.com}}
      - {Effect: Allow, Action: [ec2:DescribeImages, ec2:DescribeSubnets, pricing:GetProducts], Resource: "*"}
      - {Effect: Allow, Action: ssm:GetParameter, Resource: "arn:aws:ssm:eu-west-1::parameter/aws/service/*"}
      - {Effect: Allow, Action: [sqs:ReceiveMessage, sqs:DeleteMessage], Resource: "arn:aws:sqs:eu-west-1:111122223333:lab"}
      - {Effect: Allow, Action: eks:DescribeCluster, Resource: "arn:aws:eks:eu-west-1:111122223333:cluster/lab"}
---
apiVersion: iammanager.keikoproj.io/v1alpha1
kind: Iamrole
metadata:
  name: aws-load-balancer-controller
  namespace: kube-system
  annotations: {iam.amazonaws.com/irsa-service-account: aws-load-balancer-controller}
spec:
  PolicyDocument:
    Statement:
      - Effect: Allow
        Action: iam:CreateServiceLinkedRole
        Resource: "*"
        Condition: {StringEquals: {iam:AWSServiceName: elasticloadbalancing.amazonaws.com}}
      - Effect: Allow
        Action: [ec2:DescribeVpcs, ec2:CreateSecurityGroup, acm:ListCertificates, iam:ListServerCertificates,
          wafv2:AssociateWebACL, wafv2:DisassociateWebACL, shield:CreateProtection, elasticloadbalancing:CreateRule]
        Resource: "*"
      - Effect: Allow
        Action: [ec2:CreateTags, ec2:DeleteTags]
        Resource: "arn:aws:ec2:*:*:security-group/*"
        Condition: &its {"Null": {aws:ResourceTag/elbv2.k8s.aws/cluster: "false"}}
      - Effect: Allow
        Action: [ec2:DeleteSecurityGroup, elasticloadbalancing:DeleteLoadBalancer]
        Resource: "*"
        Condition: *its
---
apiVersion: v1
kind: Namespace
metadata: {name: kube-system}
