apiVersion: v2
name: portreeve
description: Admits IAM roles and Kyverno exceptions by what they really permit, keeps roles in step with AWS, and audits workloads
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0" # webhooks' matchConditions
keywords: [aws, iam, admission, kyverno, audit]
