# cert-manager issues the certificate, and injects the bundle wherever Portreeve would have.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components: [../files]
resources: [certificates.yaml]
patches:
  - target: {labelSelector: portreeve.dev/inject-ca=true}
    patch: |
      kind: any
      metadata:
        name: any
        labels: {portreeve.dev/inject-ca: "false"}
        annotations: {cert-manager.io/inject-ca-from: portreeve-system/portreeve}
