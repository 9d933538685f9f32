# One pass: makes or renews the certificates, injects the bundle, and exits.
apiVersion: batch/v1
kind: Job
metadata: {name: portreeve-certs, namespace: portreeve-system}
spec:
  ttlSecondsAfterFinished: 600
  template:
    spec:
      serviceAccountName: portreeve
      restartPolicy: OnFailure
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: certs
          image: portreeve:0.1.0
          args: [certs, --namespace=portreeve-system]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
