# Opens kube-system to roles, with next to nothing. Each add-on then gets an exemption of its own.
apiVersion: portreeve.dev/v1alpha1
kind: IamGuardrail
metadata: {name: add-ons}
spec:
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
  ceiling:
    Version: "2012-10-17"
    Statement: [{Effect: Allow, Action: "ec2:Describe*", Resource: "*"}]
