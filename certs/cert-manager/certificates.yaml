# With an issuer of your own, keep only the last object and change its issuerRef.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: portreeve-self-signed, namespace: portreeve-system}
spec: {selfSigned: {}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: portreeve-ca, namespace: portreeve-system}
spec:
  issuerRef: {name: portreeve-self-signed}
  secretName: portreeve-ca
  commonName: portreeve-ca
  isCA: true
  duration: 87600h
  # cert-manager injects one CA at a time, so a new key would cut off the running replicas.
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: portreeve-ca, namespace: portreeve-system}
spec: {ca: {secretName: portreeve-ca}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: portreeve, namespace: portreeve-system}
spec:
  issuerRef: {name: portreeve-ca}
  secretName: portreeve-tls
  dnsNames: [portreeve.portreeve-system.svc]
  privateKey: {algorithm: ECDSA}
