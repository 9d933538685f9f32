// The page of a large cluster, in which every name differs.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { statSync } from "node:fs";
import { test } from "node:test";
import { makePage, open, search } from "./support.js";
import { allow, deployment, exception, flagsFor, role } from "./world.js";

const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const nameOf = (index) =>
  `app-${createHash("sha256").update(String(index)).digest("hex").slice(0, 12)}`;
const keyOf = (index) => `team-${index % 200}/${nameOf(index)}`;

test("10,000 workloads, 5,000 roles and 500 exceptions make less than 5 MB", async (t) => {
  const objects = [
    ...times(10_000, (index) => deployment(keyOf(index))),
    ...times(500, (index) => exception(keyOf(index), { namespaces: [`team-${index % 200}`] })),
  ];
  const roles = times(5_000, (index) =>
    role(
      `prod-${nameOf(index)}`,
      index === 0 ? "*/*" : keyOf(index),
      allow(["s3:GetObject", "s3:PutObject"], `arn:aws:s3:::${nameOf(index)}/*`),
      allow("sqs:SendMessage", `arn:aws:sqs:eu-west-1:111122223333:${nameOf(-index)}`),
      allow(
        "secretsmanager:GetSecretValue",
        `arn:aws:secretsmanager:eu-west-1:111122223333:secret:${keyOf(index)}-*`,
      ),
    ),
  );
  const file = await makePage(flagsFor(objects, roles));
  const { size } = statSync(file);
  t.diagnostic(`${size} bytes`);
  assert.ok(size < 5_000_000, `${size} bytes`);

  const page = await open(t, file);
  assert.deepEqual(await search(page, nameOf(4_999)), [keyOf(4_999)]);
  await search(page, nameOf(0));
  assert.match(await page.locator("#headline").innerText(), /10,000 workloads may/);
});
