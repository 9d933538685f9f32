# Serves the certificate in the Secret portreeve-tls, and leaves the CA bundle to someone else.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: portreeve}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --cert-dir=/etc/portreeve/tls
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: tls, mountPath: /etc/portreeve/tls, readOnly: true}
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: tls, secret: {secretName: portreeve-tls}}
