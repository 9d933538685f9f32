// The page's search against `who-can`.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";
import {
  assertNoneMissed,
  binary,
  makePage,
  names,
  open,
  search,
  whoCan,
  whoCanUseBucket,
} from "./support.js";
import { allow, deny, deployment, flagsFor, OBJECTS, ROLES, role } from "./world.js";

const flags = flagsFor(OBJECTS, ROLES, `it's $HOME "x".json`);
const file = await makePage(flags);

test("an action, an ARN or both give what who-can gives", async (t) => {
  const page = await open(t, file);
  for (const [action, resource] of [
    ["s3:GetObject"],
    ["S3:getobject"],
    ["s3:Put*"],
    ["iam:CreateUser"],
    ["ses:SendEmail"],
    ["*"],
    ["s3:GetObject", "arn:aws:s3:::payroll/june.csv"],
    ["s3:GetObject", "arn:aws:s3:::payroll/2024/june and july.csv"],
    ["s3:GetObject", "arn:aws:s3:::Payroll/june.csv"],
    ["s3:?etObject", "arn:aws:s3:::*-archive/*"],
    ["s3:ListBucket", "arn:aws:s3:::payroll"],
    ["s3:GetObject", "arn:aws:s3"],
    ["sqs:SendMessage", "arn:aws:sqs:eu-west-1:111122223333:orders"],
    ["secretsmanager:GetSecretValue", "arn:aws:secretsmanager:eu-west-1:111122223333:secret:db-*"],
    [undefined, "arn:aws:s3:::public/logo.png"],
    [undefined, "arn:aws:s3:::payroll/report 12:30"],
  ]) {
    const expected = await whoCan(flags, action ?? "*", resource ?? "*");
    assert.ok(expected.length > 0);
    const text = [action, resource].filter(Boolean).join(" ");
    assert.deepEqual(await search(page, text), expected, text);
  }
});

test("a condition on the resource's region or account hides nobody, and is marked", async (t) => {
  const page = await open(t, file);
  const question = ["sqs:SendMessage", "arn:aws:sqs:us-east-1:111122223333:orders"];
  const [found, exact] = [await search(page, question.join(" ")), await whoCan(flags, ...question)];
  assertNoneMissed(found, exact, question);
  const marked = await page.locator("summary:has(.tag) .name").allTextContents();
  assert.deepEqual(marked.sort(), ["ops/power", "shop/orders"]);
  assert.deepEqual(
    found.filter((it) => !exact.includes(it)),
    marked,
  );
});

test("a bucket's name gives those who can use it, and not those with a like name", async (t) => {
  const page = await open(t, file);
  for (const bucket of ["public", "payroll-archive", "payroll", "Old_Bucket"]) {
    assert.deepEqual(await search(page, bucket), await whoCanUseBucket(flags, bucket), bucket);
  }
  const expected = [
    "hr/in-vpc",
    "hr/lister",
    "hr/prefix",
    "hr/reader",
    "ops/console",
    "ops/self-service",
    "shop/api",
    "shop/api-v2",
  ];
  assert.deepEqual(await search(page, "s3://payroll"), expected);
  assert.deepEqual(await search(page, "payroll/june.csv s3:PutObject"), [
    "hr/prefix",
    "ops/console",
    "ops/self-service",
  ]);

  await search(page, "payroll");
  assert.match(
    await page.locator("#answer").innerText(),
    /1 other workload can get credentials whose policy was not seen/,
  );
  await page.getByRole("button", { name: "Search names instead" }).click();
  assert.deepEqual(await names(page), ["hr/payroll-ui"]);
});

test("a near miss offers the question that was meant", async (t) => {
  const page = await open(t, file);
  assert.ok(!(await search(page, "s3:GetObject arn:aws:s3:::payroll")).includes("hr/reader"));
  await page.getByRole("button", { name: "Ask that instead" }).click();
  assert.deepEqual(
    (await names(page)).sort(),
    await whoCan(flags, "s3:GetObject", "arn:aws:s3:::payroll/*"),
  );
  await search(page, "sqs:SendMessage orders");
  assert.match(await page.locator("#headline").innerText(), /only a bucket needs no ARN/);
});

test("an action on objects is no use of a bucket whose objects are denied", async (t) => {
  const denied = deny("s3:*", "arn:aws:s3:::payroll/*");
  const roles = [
    role("a", "hr/a", allow("s3:GetObject"), denied),
    role("b", "hr/b", allow("s3:Get*"), denied),
  ];
  const page = await open(
    t,
    await makePage(flagsFor([deployment("hr/a"), deployment("hr/b")], roles)),
  );
  assert.deepEqual(await search(page, "payroll"), ["hr/b"]);
  assert.deepEqual(await page.locator(".left-out li").allTextContents(), ["hr/a"]);
  assert.deepEqual(await search(page, "public"), ["hr/a", "hr/b"]);
});

test("each path is the one that the offered command prints", async (t) => {
  const page = await open(t, file);
  await search(page, "s3:GetObject arn:aws:s3:::payroll/2024/it's `a` $(b);\\.csv");
  const command = await page.locator(".command code").textContent();
  const run = (body) =>
    execFileSync("sh", ["-c", `portreeve() { ${body}; }; ${command}`, binary], {
      encoding: "utf8",
    });
  assert.deepEqual(run(`printf '%s\\n' "$2" "$3" "$4"`).split("\n").slice(0, 3), [
    "s3:GetObject",
    "arn:aws:s3:::payroll/2024/it's `a` $(b);\\.csv",
    `--file=${flags[1]}`,
  ]);
  const printed = run('"$0" "$@"').split("\n\n")[0].split("\n");
  const shown = await page.locator("#workloads .path, #answer .path").allTextContents();
  assert.deepEqual(
    shown.map((it) => it.replace(/conditional$/, "(conditional)")).sort(),
    printed.sort(),
  );
  assert.ok(
    shown.includes("shop/api → runs a pod as ci/deployer → role deploy → assumes role backups"),
  );
  assert.ok(shown.some((it) => it.startsWith("group builders →")));
});

test("the page of one namespace offers the command for that namespace", async (t) => {
  const page = await open(t, await makePage(["shop", ...flags]));
  assert.deepEqual(
    await search(page, "s3:GetObject"),
    await whoCan([...flags, "-n", "shop"], "s3:GetObject"),
  );
  assert.match(
    await page.locator(".command code").textContent(),
    /^portreeve who-can s3:GetObject --namespace=shop '--file/,
  );
});

test("workloads are found by their names, and by those of their roles and exceptions", async (t) => {
  const page = await open(t, file);
  assert.deepEqual(await search(page, "shop/api"), ["shop/api", "shop/api-v2"]);
  await search(page, "");
  for (const [text, expected] of [
    ["HR-reader", ["hr/reader"]],
    ["backups v2", ["shop/api-v2"]],
    ["ops/ power", ["ops/power"]],
    ["debugging", ["shop/agent"]],
    ["KSV-0010", ["shop/agent"]],
  ]) {
    await page.getByLabel("Name", { exact: true }).fill(text);
    assert.deepEqual(await names(page), expected, text);
  }
});
