# OpenShift's service CA issues the certificate and injects the bundle.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components: [../files]
patches:
  - patch: |
      apiVersion: v1
      kind: Service
      metadata:
        name: portreeve
        namespace: portreeve-system
        annotations: {service.beta.openshift.io/serving-cert-secret-name: portreeve-tls}
  - target: {labelSelector: portreeve.dev/inject-ca=true}
    patch: |
      kind: any
      metadata:
        name: any
        labels: {portreeve.dev/inject-ca: "false"}
        annotations: {service.beta.openshift.io/inject-cabundle: "true"}
