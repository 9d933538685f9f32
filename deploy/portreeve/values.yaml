# The image to run. Empty means portreeve:VERSION, the name under which the Dockerfile is built.
image: ""
imagePullSecrets: []

# A feature that is left out gets no CRD, webhook or permission.
features: [iam, exceptions, audit, credentials]
# Also judge the IAM objects of these products at admission: ack, crossplane.
admit: []
# Goes into role names and ownership tags. IAM sync waits without it or iam-manager's ConfigMap.
clusterName: ""
# Obey iam-manager's ConfigMap.
iamManagerConfig: false
# Also serve Iamrole as v1beta1. kubectl and namespace deletion then need Portreeve to be up.
withV1beta1: false
# Lets every signed-in user read IamGuardrails and IamExemptions, as `portreeve allowed` does, and
# gives Kubernetes' admin, edit and view roles their usual rights on Iamroles.
teamAccess: false

# More flags for `portreeve serve`, such as --log-format=json.
extraArgs: []
# More variables, as in a pod: AWS_REGION, or ROLEARN on OpenShift with STS.
env: []
# A ConfigMap in the release's namespace with more CAs to trust, in PEM under any keys: for a
# private AWS endpoint, or a proxy that ends TLS.
trustedCa: ""
serviceAccount:
  # On EKS, eks.amazonaws.com/role-arn names the role that Portreeve itself uses.
  annotations: {}

certificate:
  # builtin:      Portreeve makes, rotates and injects its own.
  # cert-manager: issued by issuerRef or, without one, by a CA that the chart adds.
  # openshift:    issued and injected by OpenShift's service CA.
  # secret:       yours, in secretName, signed by the PEM in caBundle.
  source: builtin
  secretName: portreeve-tls
  issuerRef: {}
  caBundle: ""

# For a control plane that cannot reach pod addresses. Each replica then takes both ports on its
# node, so an upgrade needs one node more than there are replicas.
hostNetwork: false
ports:
  webhook: 9443
  http: 8080

replicas: 2
# Merged over the defaults: requests of 50m and 64Mi, and a limit of 512Mi.
resources: {}
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

monitoring:
  # These two need the Prometheus operator's CRDs.
  serviceMonitor: false
  alerts: false
  # A ConfigMap that Grafana's sidecar picks up.
  dashboard: false
  # Put on all three, for whatever selects them.
  labels: {}
