// Builds clusters and accounts, and the one that most tests share.

import { save } from "./support.js";

const ACCOUNT = "111122223333";
const HOST = "oidc.example.com";

export const allow = (Action, Resource = "*", more = {}) => ({
  Effect: "Allow",
  Action,
  Resource,
  ...more,
});
export const deny = (Action, Resource = "*", more = {}) => ({
  Effect: "Deny",
  Action,
  Resource,
  ...more,
});
const roleArn = (name) => `arn:aws:iam::${ACCOUNT}:role/${name}`;

export function object(apiVersion, kind, key, fields) {
  const [namespace, ...name] = key.split("/");
  return { apiVersion, kind, metadata: { namespace, name: name.join("/") }, ...fields };
}

/** Its ServiceAccount and its container have its name. */
export function deployment(key, pod = {}) {
  const name = key.slice(key.indexOf("/") + 1);
  const spec = { serviceAccountName: name, containers: [{ name, image: "app:1" }], ...pod };
  return object("apps/v1", "Deployment", key, { spec: { template: { spec } } });
}

export function exception(key, resources) {
  const exceptions = [{ policyName: "disallow-privileged-containers", ruleNames: ["*"] }];
  const match = { any: [{ resources: { kinds: ["Deployment"], ...resources } }] };
  return object("kyverno.io/v2", "PolicyException", key, { spec: { exceptions, match } });
}

/** It trusts the ServiceAccounts that match `NAMESPACE/NAME`, or else the role of that name. */
export function role(name, trusted, ...Statement) {
  const trust = trusted.includes("/")
    ? {
        Action: "sts:AssumeRoleWithWebIdentity",
        Principal: { Federated: `arn:aws:iam::${ACCOUNT}:oidc-provider/${HOST}` },
        Condition: {
          StringLike: { [`${HOST}:sub`]: `system:serviceaccount:${trusted.replace("/", ":")}` },
        },
      }
    : { Action: "sts:AssumeRole", Principal: { AWS: roleArn(trusted) } };
  return {
    RoleName: name,
    Arn: roleArn(name),
    AssumeRolePolicyDocument: { Statement: [{ Effect: "Allow", ...trust }] },
    RolePolicyList: [{ PolicyName: "own", PolicyDocument: { Version: "2012-10-17", Statement } }],
    AttachedManagedPolicies: [],
  };
}

/** The flags that read these objects and roles. */
export function flagsFor(objects, roles, name = "cluster.json") {
  const files = [
    save({ apiVersion: "v1", kind: "List", items: objects }, name),
    save({ RoleDetailList: roles, Policies: [] }),
  ];
  return [
    ...files.flatMap((it) => ["-f", it]),
    "--cluster-name=prod",
    `--oidc-issuer=https://${HOST}`,
  ];
}

const PAYROLL = "arn:aws:s3:::payroll";
const inRegion = (operator) => ({
  Condition: { [operator]: { "aws:RequestedRegion": "eu-west-1" } },
});

/** The statements of each workload's own role. */
const OWN_ROLES = {
  "ops/console": [allow("*")],
  "ops/self-service": [allow("iam:PutRolePolicy", roleArn("ops-self-service"))],
  "ops/power": [
    { Effect: "Allow", NotAction: ["iam:*", "sts:*", "s3:*"], Resource: "*" },
    deny("sqs:*", "*", inRegion("StringNotEquals")),
  ],
  "hr/reader": [allow("S3:get*", `${PAYROLL}/*`), allow("ses:SendEmail")],
  "hr/prefix": [allow("s3:PutObject", "arn:aws:s3:::pay*")],
  "hr/lister": [allow("s3:ListBucket", PAYROLL)],
  "hr/archive": [allow("s3:GetObject", `${PAYROLL}-archive/*`)],
  "hr/denied": [
    allow("s3:GetObject", [`${PAYROLL}/*`, "arn:aws:s3:::public/*"]),
    deny("s3:*", `${PAYROLL}/*`),
  ],
  "hr/elsewhere": [{ Effect: "Allow", Action: "s3:*", NotResource: [PAYROLL, `${PAYROLL}/*`] }],
  "hr/in-vpc": [
    allow("s3:GetObject", `${PAYROLL}/202?/*`, {
      Condition: { StringEquals: { "aws:SourceVpc": "vpc-1" } },
    }),
  ],
  "shop/orders": [allow("sqs:SendMessage", "arn:aws:sqs:*:*:orders", inRegion("StringEquals"))],
  "shop/keys": [
    allow("secretsmanager:GetSecretValue", "*", {
      Condition: { StringEquals: { "aws:ResourceAccount": ACCOUNT } },
    }),
  ],
};

const rbac = (kind, key, fields) => object("rbac.authorization.k8s.io/v1", kind, key, fields);

export const OBJECTS = [
  ...[...Object.keys(OWN_ROLES), "shop/api", "shop/api-v2", "hr/payroll-ui"].map((it) =>
    deployment(it),
  ),
  deployment("shop/agent", { hostPID: true }),
  deployment("shop/legacy", {
    containers: [{ name: "app", env: [{ name: "AWS_ACCESS_KEY_ID", value: "x" }] }],
  }),
  exception("shop/debugging", { namespaces: ["shop"], names: ["agent"] }),
  object("v1", "ServiceAccount", "ci/deployer"),
  rbac("Role", "ci/start-jobs", {
    rules: [{ apiGroups: ["batch"], resources: ["jobs"], verbs: ["create"] }],
  }),
  rbac("RoleBinding", "ci/shop-builds", {
    roleRef: { apiGroup: "rbac.authorization.k8s.io", kind: "Role", name: "start-jobs" },
    subjects: [
      ...["api", "api-v2"].map((name) => ({ kind: "ServiceAccount", namespace: "shop", name })),
      { kind: "Group", name: "builders" },
    ],
  }),
];

export const ROLES = [
  ...Object.entries(OWN_ROLES).map(([key, statements]) =>
    role(key.replace("/", "-"), key, ...statements),
  ),
  role("deploy", "ci/deployer", allow("ecr:GetAuthorizationToken")),
  role("backups", "deploy", allow("s3:Get*")),
];
