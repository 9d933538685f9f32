// What the page shows, and how it is used.

import assert from "node:assert/strict";
import { test } from "node:test";
import { makePage, names, open, search } from "./support.js";
import { allow, deployment, flagsFor, OBJECTS, ROLES, role } from "./world.js";

const file = await makePage(flagsFor(OBJECTS, ROLES));
const box = (page, name) => page.locator("#picture").getByRole("button", { name, exact: true });
const counts = async (page, id) =>
  (await page.locator(`#${id} .count`).allTextContents()).map(Number);

test("it names the cluster and the date, and opens with Fix first", async (t) => {
  const page = await open(t, file);
  assert.match(
    await page.locator("header").innerText(),
    /in prod\s+\d{4}-\d\d-\d\d \d\d:\d\d UTC · 17 workloads in 3 namespaces/,
  );
  assert.match(
    await page.locator("h2").first().innerText(),
    /^Fix first to cut \d+ of \d+ dangerous paths/,
  );
  const fix = await page
    .locator("#fixes li", { hasText: "RoleBinding ci/shop-builds" })
    .innerText();
  assert.match(
    fix,
    /cuts 2 paths.*shop\/api → runs a pod as ci\/deployer → role deploy → assumes role backups/s,
  );
  assert.match(await page.locator("#unseen").innerText(), /static AWS keys.*shop\/legacy/);
});

test("the worst workload comes first, and each opens to its details", async (t) => {
  const page = await open(t, file);
  assert.equal((await names(page))[0], "ops/console");
  for (const [name, facts] of [
    [
      "shop/agent",
      ["shop/debugging", "never expires", "KSV-0010", 'container "agent" may run as root'],
    ],
    ["hr/reader", ["can read arn:aws:s3:::payroll/*", 'container "reader" may run as root']],
  ]) {
    const row = page.locator("#workloads details", { hasText: name });
    await row.locator("summary").click();
    const details = await row.locator("dl").innerText();
    for (const fact of facts) assert.ok(details.includes(fact), `${fact} in ${details}`);
  }
});

test("filters narrow together, the counts follow, and reload and Back keep them", async (t) => {
  const page = await open(t, file);
  const all = await names(page);
  await page.getByRole("searchbox").pressSequentially("s3:GetObject");
  const readers = await names(page);
  await page.getByLabel("Namespace").selectOption("shop");
  assert.deepEqual(await counts(page, "risks"), [0, 2, 0, 0]);
  assert.deepEqual(await counts(page, "traits"), [0, 2, 0, 0, 0]);
  await page.getByLabel("Critical").check();
  assert.equal(await page.locator("#count").innerText(), "none match");
  assert.deepEqual(await page.locator("option").allTextContents(), [
    "All namespaces",
    "hr (0)",
    "ops (2)",
    "shop (0)",
  ]);

  await page
    .getByRole("button", { name: /not seen/ })
    .first()
    .click();
  await page.reload();
  assert.ok(await page.getByLabel("Critical").isChecked());
  assert.equal(await page.getByLabel("Namespace").inputValue(), "shop");
  assert.equal(await page.getByRole("searchbox").inputValue(), "s3:GetObject");
  for (const expected of [["shop/api", "shop/api-v2"], readers, all]) {
    await page.goBack();
    assert.deepEqual(await names(page), expected);
  }
  assert.equal(await page.getByRole("searchbox").inputValue(), "");
  assert.ok(!(await page.getByLabel("Critical").isChecked()));
  await page.goForward();
  await page.getByRole("button", { name: "Clear filters" }).click();
  assert.deepEqual(await names(page), all);
});

test("the keyboard picks a box of the picture, and only what has that whole name", async (t) => {
  const page = await open(t, file);
  await page.getByLabel("Namespace").selectOption("shop");
  await page.getByLabel("Policy not seen").focus();
  for (let presses = 0; (await page.locator(":focus").textContent()) !== "shop/api"; presses++) {
    assert.ok(presses < 5);
    await page.keyboard.press("Tab");
  }
  await page.keyboard.press("Enter");
  assert.deepEqual(await names(page), ["shop/api"]);
  assert.equal(await page.locator(":focus").getAttribute("aria-pressed"), "true");
  assert.deepEqual(await page.locator(".box:not(.faded)").allTextContents(), [
    "shop/api",
    "backups",
    "can read every S3 bucket",
  ]);
  assert.match(await page.getByLabel("Legend").innerText(), /through other steps/);
  await page.reload();
  assert.deepEqual(await names(page), ["shop/api"]);
  await box(page, "backups").click();
  assert.deepEqual(await names(page), ["shop/api", "shop/api-v2"]);
});

test("a phone shows long names whole, with nothing beyond its edge", async (t) => {
  const keys = ["blue", "green"].map(
    (it) => `payments-production/reconciliation-worker-for-settlements-${it}`,
  );
  const roles = keys.map((key) => role(key.split("/")[1], key, allow("s3:*")));
  const made = await makePage(
    flagsFor(
      keys.map((it) => deployment(it)),
      roles,
    ),
  );
  const page = await open(t, made, {
    viewport: { width: 360, height: 700 },
    isMobile: true,
    hasTouch: true,
  });
  await search(page, "payroll");
  await page.locator(".box", { hasText: keys[1] }).tap();
  assert.deepEqual(await names(page), [keys[1]]);
  const cutOff = await page
    .locator("html, .box")
    .evaluateAll(
      (elements) =>
        elements.filter(
          (it) => it.scrollWidth > it.clientWidth || it.getBoundingClientRect().right > 360,
        ).length,
    );
  assert.equal(cutOff, 0);
});

test("markup in names stays text", async (t) => {
  const name = `</script><img src=x onerror="console.log(1)"><!--'&amp;`;
  const flags = flagsFor(
    [deployment(`a/${name}`)],
    [role("r", "a/*", allow("s3:*", `arn:aws:s3:::*${name}`))],
  );
  const page = await open(t, await makePage(flags));
  assert.deepEqual(await search(page, `arn:aws:s3:::${name}`), [`a/${name}`]);
  await page.locator(".box").first().click();
  await page.reload();
  await page.locator("#workloads summary").click();
  assert.equal(await page.locator("dd").nth(1).textContent(), name);
  assert.equal(await page.locator(".box").first().textContent(), `a/${name}`);
  assert.equal(await page.locator("img").count(), 0);
});

test("its policy lets no other script run", async (t) => {
  const page = await open(t, file);
  page.removeAllListeners("console");
  const hasRun = await page.evaluate(() => {
    document.body.append(
      Object.assign(document.createElement("script"), { text: "window.hasRun = true" }),
    );
    return window.hasRun;
  });
  assert.equal(hasRun, undefined);
});

test("a long list is shown a part at a time, and searched and printed whole", async (t) => {
  const objects = Array.from({ length: 250 }, (_, index) => deployment(`jobs/batch-${index}`));
  const page = await open(
    t,
    await makePage(flagsFor(objects, [role("batch", "jobs/*", allow("s3:*"))])),
  );
  assert.equal((await names(page)).length, 100);
  await page.getByRole("button", { name: "Show more" }).click();
  assert.equal((await names(page)).length, 200);
  await page.pdf();
  assert.equal((await names(page)).length, 250);
  assert.deepEqual(await search(page, "jobs/batch-99"), ["jobs/batch-99"]);
});
