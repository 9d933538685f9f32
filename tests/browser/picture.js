// Retakes docs/explain.png, the README's picture: the page of examples/acme, with a path selected.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { makePage, names, open, root } from "./support.js";

test("the picture shows the blog's path", async (t) => {
  const file = await makePage([
    `--file=${join(root, "examples/acme")}`,
    "--cluster-name=prod",
    "--oidc-issuer=https://oidc.example.com/id/TEST",
  ]);
  const page = await open(t, file, { viewport: { width: 1100, height: 400 } });
  await page.locator("#picture").getByRole("button", { name: "site/blog", exact: true }).click();
  assert.deepEqual(await names(page), ["site/blog"]);
  await page.evaluate(() => scrollTo(0, 0));
  const { y, height } = await page.locator("#picture-section").boundingBox();
  await page.screenshot({
    path: join(root, "docs/explain.png"),
    fullPage: true,
    clip: { x: 0, y: 0, width: 1100, height: y + height + 16 },
  });
});
