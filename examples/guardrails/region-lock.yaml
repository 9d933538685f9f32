# Keeps every role to the cluster's region. Teams write nothing for it: Portreeve adds the Deny.
apiVersion: portreeve.dev/v1alpha1
kind: IamGuardrail
metadata: {name: region-lock}
spec:
  applyDefaults: false
  attachedDenies:
    - Effect: Deny
      # These are served from one region, wherever they are called from.
      NotAction: ["iam:*", "sts:*", "route53:*", "cloudfront:*", "pricing:*", "shield:*", "organizations:*"]
      Resource: "*"
      Condition: {StringNotEquals: {aws:RequestedRegion: "{{region}}"}}
