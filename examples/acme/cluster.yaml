# A cluster that has never seen Portreeve. Its roles are in iam.yaml.
# The blog has no role, but every pod of the site may start Jobs in ci.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Namespace, metadata: {name: site}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: ci}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: shop}}
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: deployer, namespace: ci}}
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: web, namespace: site}}
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: api, namespace: shop}}
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: checkout, namespace: shop}}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web, namespace: site}
    spec:
      selector: {matchLabels: {app: web}}
      template:
        metadata: {labels: {app: web}}
        spec: {serviceAccountName: web, containers: [{name: web, image: "web:8"}]}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: blog, namespace: site}
    spec:
      selector: {matchLabels: {app: blog}}
      template:
        metadata: {labels: {app: blog}}
        spec: {containers: [{name: blog, image: "blog:3"}]}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: api, namespace: shop}
    spec:
      selector: {matchLabels: {app: api}}
      template:
        metadata: {labels: {app: api}}
        spec: {serviceAccountName: api, containers: [{name: api, image: "api:4"}]}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: checkout, namespace: shop}
    spec:
      selector: {matchLabels: {app: checkout}}
      template:
        metadata: {labels: {app: checkout}}
        spec: {serviceAccountName: checkout, containers: [{name: checkout, image: "checkout:2"}]}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    metadata: {name: start-jobs, namespace: ci}
    rules: [{apiGroups: [batch], resources: [jobs], verbs: [create]}]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: site-previews, namespace: ci}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: start-jobs}
    subjects: [{kind: Group, name: "system:serviceaccounts:site"}]
