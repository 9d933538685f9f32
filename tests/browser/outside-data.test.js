// The page's search against `who-can`, on the outside test data.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import {
  assertNoneMissed,
  makePage,
  open,
  save,
  search,
  whoCan,
  whoCanUseBucket,
} from "./support.js";

const outside = process.env.PORTREEVE_TEST_DATA;
assert.ok(outside, "set PORTREEVE_TEST_DATA to the folder of the outside test data");
const WORLDS = Number(process.env.PORTREEVE_PAGE_WORLDS ?? 10);

test("a bucket's name gives exactly the six workloads that can use it", async (t) => {
  const page = await open(
    t,
    await makePage(["-f", join(outside, "faults/access/payroll-roles.json")]),
  );
  const six = ["admin", "exact", "prefix", "star", "wiper", "writer"];
  assert.deepEqual(
    await search(page, "payroll"),
    six.map((name) => `hr/${name}`),
  );
});

const lines = readFileSync(join(outside, "access/worlds.jsonl"), "utf8").trim().split("\n");
for (const world of lines.slice(0, WORLDS).map((line) => JSON.parse(line))) {
  test(`the search misses nobody in world ${world.id}`, async (t) => {
    const files = Object.entries(world.files).flatMap(([name, content]) => [
      "-f",
      save(content, name),
    ]);
    const flags = [...files, ...world.flags];
    const page = await open(t, await makePage(flags));
    for (const { action, resource } of world.questions) {
      const questions = [
        [action, resource],
        [action, "*"],
        ["*", resource],
      ];
      const answers = await Promise.all(questions.map((it) => whoCan(flags, ...it)));
      for (const [index, text] of [`${action} ${resource}`, action, resource].entries()) {
        const found = await search(page, text);
        assertNoneMissed(found, answers[index], text);
        if (found.length > answers[index].length)
          t.diagnostic(`${found.length} for ${answers[index].length}: ${text}`);
      }
    }
    const found = await search(page, "payroll");
    const leftOut = await page.locator(".left-out li").allTextContents();
    assertNoneMissed([...found, ...leftOut], await whoCanUseBucket(flags, "payroll"), "payroll");
    // None that can really use the bucket is among those left out.
    for (const question of [
      ["s3:*", "arn:aws:s3:::payroll/*"],
      ["s3:*Bucket*", "arn:aws:s3:::payroll"],
    ]) {
      assertNoneMissed(found, await whoCan(flags, ...question), question);
    }
  });
}
