# Lets Karpenter's controller launch nodes with the node role, and with no other. It needs
# add-ons.yaml. Every other escalation path stays banned.
apiVersion: portreeve.dev/v1alpha1
kind: IamExemption
metadata: {name: karpenter}
spec:
  guardrails: [add-ons]
  namespaces: [kube-system]
  roles: [karpenter]
  reason: Karpenter launches and removes the cluster's nodes.
  escalationPaths: [pass-a-role-to-ec2]
  grants:
    Version: "2012-10-17"
    Statement:
      - Effect: Allow
        Action: "iam:PassRole"
        Resource: "arn:aws:iam::{{account}}:role/KarpenterNodeRole-{{cluster}}"
      - Effect: Allow
        Action: ["ec2:RunInstances", "ec2:CreateFleet", "ec2:CreateLaunchTemplate"]
        Resource: "arn:aws:ec2:{{region}}:*:*"
      - Effect: Allow
        Action: "ec2:CreateTags"
        Resource: "arn:aws:ec2:{{region}}:*:*"
        Condition: {StringEquals: {ec2:CreateAction: [RunInstances, CreateFleet, CreateLaunchTemplate]}}
      - Effect: Allow
        Action:
          - ec2:CreateTags
          - ec2:TerminateInstances
          - ec2:DeleteLaunchTemplate
          - iam:TagInstanceProfile
          - iam:AddRoleToInstanceProfile
          - iam:RemoveRoleFromInstanceProfile
          - iam:DeleteInstanceProfile
        Resource: "*"
        Condition: {StringEquals: {"aws:ResourceTag/kubernetes.io/cluster/{{cluster}}": owned}}
      - Effect: Allow
        Action: ["iam:CreateInstanceProfile", "iam:GetInstanceProfile", "iam:ListInstanceProfiles", "pricing:GetProducts"]
        Resource: "*"
      - Effect: Allow
        Action: "ssm:GetParameter*"
        Resource: "arn:aws:ssm:{{region}}::parameter/aws/service/*"
      - Effect: Allow
        Action: ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueUrl"]
        Resource: "arn:aws:sqs:{{region}}:{{account}}:{{cluster}}"
      - Effect: Allow
        Action: "eks:DescribeCluster"
        Resource: "arn:aws:eks:{{region}}:{{account}}:cluster/{{cluster}}"
