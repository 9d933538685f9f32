# One ordinary object of each kind, to be inflated. The workloads are made from the Pod.
- apiVersion: portreeve.dev/v1alpha1
  kind: IamGuardrail
  metadata: {name: teams}
  spec:
    ceiling:
      Version: "2012-10-17"
      Statement:
        - Effect: Allow
          Action: ["s3:Get*"]
          Resource: ["arn:aws:s3:::acme-{{namespace}}/*"]
    forbidden: [{actions: ["s3:DeleteBucket"], resources: ["*"], reason: Ask first.}]
    attachedDenies: [{Effect: Deny, Action: ["s3:*"], Resource: ["arn:aws:s3:::{{labels.tier}}"]}]
    trust: {services: [lambda.amazonaws.com]}
    tagKeys: [team]
    roleNames: ["{{namespace}}.*"]
    managedPolicies: ["arn:aws:iam::aws:policy/AWSXRay*"]
- apiVersion: portreeve.dev/v1alpha1
  kind: IamExemption
  metadata: {name: lake}
  spec:
    guardrails: [teams]
    namespaces: [shop]
    roles: ["lake-*"]
    grants: {Version: "2012-10-17", Statement: [{Effect: Allow, Action: ["s3:Get*"], Resource: ["*"]}]}
    escalationPaths: [pass-a-role-to-ec2]
    trust: {services: [glue.amazonaws.com]}
    reason: Reads the lake.
- apiVersion: portreeve.dev/v1alpha1
  kind: ExceptionGuardrail
  metadata: {name: teams}
  spec: {protectedPolicies: [no-host-path]}
- apiVersion: kyverno.io/v1
  kind: ClusterPolicy
  metadata: {name: labels}
  spec: &policy
    rules:
      - name: team
        match: {any: [{resources: {kinds: [Pod]}}]}
        validate: {message: Name a team., pattern: {metadata: {labels: {team: "?*"}}}}
- apiVersion: policies.kyverno.io/v1
  kind: ValidatingPolicy
  metadata: {name: labels}
  spec:
    matchConstraints:
      resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]
    validations: [{expression: has(object.metadata.labels)}]
- apiVersion: v1
  kind: Namespace
  metadata: {name: shop, labels: {tier: apps}}
- apiVersion: portreeve.dev/v1alpha1
  kind: PolicyBypass
  metadata: {name: agents}
  spec:
    subjects: [{kind: ServiceAccount, namespace: agents, name: installer}]
    kinds: [Namespace]
    exception: {namespace: agents, name: installer}
- apiVersion: portreeve.dev/v1alpha1
  kind: AwsConfig
  metadata: {name: default, namespace: shop}
  spec:
    tags: {team: platform}
    additionalPermissions: [{effect: Allow, action: ["s3:GetObject"], resource: "*"}]
    roles: {namePattern: "{{cluster}}_{{namespace}}_{{name}}", managedPolicies: [base]}
- apiVersion: portreeve.dev/v1alpha1
  kind: AuditConfig
  metadata: {name: default, namespace: shop}
  spec:
    disabledChecks: [KSV-0001]
    accepted: [{checks: [KSV-0003], names: [web], reason: Known.}]
    customChecks:
      - {id: ACME-1, kinds: [Pod], severity: LOW, message: has no team, failsWhen: "!has(object.metadata.labels)"}
- apiVersion: iammanager.keikoproj.io/v1alpha1
  kind: Iamrole
  metadata:
    name: api
    namespace: shop
    labels: {app: api}
    annotations:
      iam.amazonaws.com/irsa-service-account: api
      iammanager.keikoproj.io/tags: team=shop
      portreeve.dev/pod-identity-service-accounts: api
    finalizers: [example.com/keep]
  spec:
    ManagedPolicyArns: ["arn:aws:iam::aws:policy/AWSXRayDaemonWriteAccess"]
    PolicyDocument:
      Version: "2012-10-17"
      Statement:
        - Effect: Allow
          Action: ["s3:GetObject"]
          Resource: ["arn:aws:s3:::acme-shop/*"]
          Condition: {StringLike: {"s3:prefix": [reports]}}
    AssumeRolePolicyDocument:
      Statement:
        - Effect: Allow
          Action: ["sts:AssumeRole"]
          Principal: {Service: [lambda.amazonaws.com]}
          Condition: {StringEquals: {"aws:SourceAccount": ["123456789012"]}}
- apiVersion: kyverno.io/v2
  kind: PolicyException
  metadata: {name: classic, namespace: shop, labels: {app: api}, annotations: {example.com/ticket: "7"}}
  spec:
    exceptions: [{policyName: labels, ruleNames: [team]}]
    match:
      any:
        - resources: {kinds: [Pod], namespaces: [shop], names: [api], selector: {matchLabels: {app: api}}}
    conditions: {any: [{key: a, operator: Equals, value: b}]}
- apiVersion: policies.kyverno.io/v1
  kind: PolicyException
  metadata: {name: cel, namespace: shop, labels: {app: api}, annotations: {example.com/ticket: "7"}}
  spec:
    policyRefs: [{kind: ValidatingPolicy, name: labels}]
    matchConditions: [{name: shop-only, expression: "request.namespace == 'shop'"}]
- apiVersion: kyverno.io/v1
  kind: Policy
  metadata: {name: own, namespace: shop, annotations: {example.com/ticket: "7"}}
  spec: *policy
- apiVersion: v1
  kind: ServiceAccount
  metadata:
    name: api
    namespace: shop
    labels: {app: api}
    annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::123456789012:role/api"}
  secrets: [{name: token}]
- apiVersion: v1
  kind: Pod
  metadata: &metadata
    name: web
    namespace: shop
    labels: {app: web}
    annotations: {portreeve.dev/accept: "KSV-0001: Known."}
    finalizers: [example.com/keep]
  spec:
    containers:
      - name: web
        image: registry.example.com/web:1
    initContainers:
      - name: prepare
        image: registry.example.com/web:1
        args: [a]
        env: [{name: A}]
        ports: [{containerPort: 80}]
        securityContext: {capabilities: {add: [SYS_ADMIN]}}
    volumes: [{name: host, hostPath: {path: /}}]
- {apiVersion: v1, kind: Service, metadata: *metadata, spec: {externalIPs: [192.0.2.1], ports: [{port: 80}]}}
- {apiVersion: v1, kind: ConfigMap, metadata: *metadata, data: {password: "token: a"}}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata: *metadata
  rules: &rules [{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}]
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: *metadata
  roleRef: &admin {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
  subjects: &masters [{kind: Group, name: "system:masters"}]
- apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  metadata: *metadata
  spec: {podSelector: {}, ingress: [{from: [{ipBlock: {cidr: 0.0.0.0/0}}]}]}
- {apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: *metadata, spec: {rules: [{host: shop.example.com}]}}
- {apiVersion: v1, kind: LimitRange, metadata: *metadata, spec: {limits: [{type: Container, max: {cpu: "1"}}]}}
- {apiVersion: v1, kind: ResourceQuota, metadata: *metadata, spec: {hard: {pods: "1"}}}
- apiVersion: aquasecurity.github.io/v1alpha1
  kind: ConfigAuditReport
  metadata:
    name: pod-web
    namespace: shop
    labels: {app.kubernetes.io/managed-by: portreeve, trivy-operator.resource.kind: Pod}
    annotations: {trivy-operator.resource.name: web}
    ownerReferences: [{apiVersion: v1, kind: Pod, name: web, uid: "1", controller: true}]
  report:
    summary: {criticalCount: 0, highCount: 0, mediumCount: 0, lowCount: 1}
    checks: [{checkID: KSV-0001, severity: LOW, success: false}]
- {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: all}, rules: *rules}
- {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: all}, roleRef: *admin, subjects: *masters}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: things.example.com}
  spec: {versions: [{name: v1, schema: {openAPIV3Schema: {properties: {size: {type: integer}}}}}]}
- apiVersion: iam.services.k8s.aws/v1alpha1
  kind: Role
  metadata: {name: api, namespace: shop}
  spec:
    name: shop.api
    assumeRolePolicyDocument: &trust '{"Statement":{"Effect":"Allow","Action":"sts:AssumeRole","Principal":{"Service":"pods.eks.amazonaws.com"},"Condition":{"StringEquals":{"aws:RequestTag/kubernetes-namespace":"shop"}}}}'
    inlinePolicies:
      own: &own '{"Version":"2012-10-17","Statement":[{"Effect":"Deny","Action":"s3:*","Resource":"arn:aws:s3:::*"}]}'
    policies: ["arn:aws:iam::aws:policy/AWSXRayDaemonWriteAccess"]
    tags: [{key: team, value: shop}]
- apiVersion: iam.aws.m.upbound.io/v1beta1
  kind: Role
  metadata: {name: shop.api, namespace: shop}
  spec:
    forProvider: {assumeRolePolicy: *trust, inlinePolicy: [{name: own, policy: *own}], tags: {team: shop}}
    initProvider: {managedPolicyArns: ["arn:aws:iam::aws:policy/AWSXRayDaemonWriteAccess"]}
