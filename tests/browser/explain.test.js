// Drives the page of `portreeve explain --format html` in Chromium. docs/explain.md has the command.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const binary = process.env.PORTREEVE_BINARY ?? join(import.meta.dirname, "../../target/debug/portreeve");
const cluster = join(import.meta.dirname, "../e2e/explain/cluster.yaml");
const folder = mkdtempSync(join(tmpdir(), "portreeve-"));
const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
});
after(async () => {
  await browser.close();
  rmSync(folder, { recursive: true });
});

/** Opens the page for the sample cluster and these objects. It must load nothing and log nothing. */
async function open(t, objects = []) {
  const args = ["explain", "--format=html", "--cluster-name=prod", "-f", cluster, "-f", "-"];
  const file = join(folder, "explain.html");
  writeFileSync(file, execFileSync(binary, args, { input: JSON.stringify(objects), maxBuffer: Infinity }));
  const [page, url, surprises] = [await browser.newPage(), pathToFileURL(file).href, []];
  page.on("request", (request) => request.url() === url || surprises.push(request.url()));
  page.on("console", (message) => surprises.push(message.text()));
  page.on("pageerror", (error) => surprises.push(error.message));
  t.after(() => assert.deepEqual(surprises, []));
  await page.goto(url);
  return page;
}

const names = (page) => page.locator("summary .name").allTextContents();
const pod = (name, namespace, spec = {}) => ({
  apiVersion: "v1", kind: "Pod", metadata: { name, namespace }, spec: { containers: [{ name }], ...spec },
});

test("the worst workload comes first, and opens to its details", async (t) => {
  const page = await open(t);
  assert.deepEqual(await names(page), ["finance/reports", "shop/agent", "shop/backup", "shop/orders"]);
  await page.locator("summary").first().click();
  const details = await page.locator("dl").innerText();
  for (const fact of ["can read arn:aws:s3:::payroll/*", "finance/debugging", "never expires", "KSV-0017"]) {
    assert.ok(details.includes(fact), fact);
  }
  assert.match(await page.locator("#unseen").innerText(), /made-by-hand/);
});

test("search and filters narrow the list together", async (t) => {
  const page = await open(t);
  await page.getByLabel("Role", { exact: true }).check();
  assert.deepEqual(await names(page), ["finance/reports", "shop/backup", "shop/orders"]);
  await page.getByLabel("Namespace").selectOption("shop");
  assert.deepEqual(await names(page), ["shop/backup", "shop/orders"]);
  await page.getByRole("searchbox").fill("SQS deployment");
  assert.deepEqual(await names(page), ["shop/orders"]);
  await page.getByLabel("1 critical").check();
  assert.equal(await page.locator("#count").innerText(), "none match");
});

test("the picture leads from a workload through its role to the services", async (t) => {
  const page = await open(t);
  const node = (label) => page.locator("svg g").filter({ has: page.getByText(label, { exact: true }) });
  await node("finance/reports").hover();
  assert.deepEqual(
    await page.locator("svg g:not(.faded) text").allTextContents(),
    ["finance/reports", "k8s-prod.finance.reports", "s3", "ses"]);
  await node("sqs").click();
  assert.deepEqual(await names(page), ["shop/orders"]);
});

test("markup in names stays text", async (t) => {
  const name = `</script><img src=x onerror="console.log(1)"><!--'&amp;`;
  const annotations = { "eks.amazonaws.com/role-arn": `arn:aws:iam::1:role/${name}` };
  const account = { apiVersion: "v1", kind: "ServiceAccount", metadata: { name, namespace: name, annotations } };
  const page = await open(t, [pod(name, name, { serviceAccountName: name }), account]);
  await page.getByLabel("Namespace").selectOption(name);
  assert.deepEqual(await names(page), [`${name}/${name}`]);
  await page.locator("summary").click();
  assert.equal(await page.locator("dd").first().textContent(), name);
  assert.equal(await page.locator("svg title").first().textContent(), `${name}/${name}`);
  assert.equal(await page.locator("img").count(), 0);
});

test("a long list is shown a part at a time, and searched whole", async (t) => {
  const page = await open(t, Array.from({ length: 250 }, (_, index) => pod(`batch-${index}`, "jobs")));
  assert.equal((await names(page)).length, 100);
  await page.getByRole("button", { name: "Show more" }).click();
  assert.equal((await names(page)).length, 200);
  await page.getByRole("searchbox").fill("batch-99");
  assert.deepEqual(await names(page), ["jobs/batch-99"]);
});
