# A cluster that has never seen Portreeve. The site's own role reads only its images.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Namespace, metadata: {name: site}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: ci}}
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: deployer, namespace: ci}}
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
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    metadata: {name: start-jobs, namespace: ci}
    rules: [{apiGroups: [batch], resources: [jobs], verbs: [create]}]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: site-previews, namespace: ci}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: start-jobs}
    subjects: [{kind: Group, name: "system:serviceaccounts:site"}]
