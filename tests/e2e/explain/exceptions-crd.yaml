# Stands in for Kyverno's CRD: only its names matter here.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: policyexceptions.kyverno.io}
spec:
  group: kyverno.io
  scope: Namespaced
  names: {kind: PolicyException, plural: policyexceptions}
  versions:
    - name: v2
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
