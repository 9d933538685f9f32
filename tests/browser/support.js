// Runs the binary, and opens its page in Chromium. docs/explain.md has the commands.

import assert from "node:assert/strict";
import { execFile, execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { after } from "node:test";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";
import { chromium } from "playwright-core";

export const root = join(import.meta.dirname, "../..");
export const binary = resolve(
  root,
  process.env.PORTREEVE_BINARY ?? join(process.env.CARGO_TARGET_DIR ?? "target", "debug/portreeve"),
);
export const folder = mkdtempSync(join(tmpdir(), "portreeve-"));
const browser = await chromium.launch({
  executablePath:
    process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic"],
});
after(async () => {
  await browser.close();
  rmSync(folder, { recursive: true });
});

export async function portreeve(...args) {
  const env = { ...process.env, KUBECONFIG: "/dev/null", AWS_EC2_METADATA_DISABLED: "true" };
  return (await promisify(execFile)(binary, args, { env, maxBuffer: Infinity })).stdout;
}

let saved = 0;

/** Returns the file's path. */
export function save(content, name = "input.json") {
  const file = join(folder, `${saved++}-${name}`);
  writeFileSync(file, typeof content === "string" ? content : JSON.stringify(content));
  return file;
}

export const makePage = async (flags) =>
  save(await portreeve("explain", "--format=html", ...flags), "page.html");

/** The page must load nothing and log nothing. */
export async function open(t, file, options = {}) {
  const [page, url, surprises] = [await browser.newPage(options), pathToFileURL(file).href, []];
  page.on("request", (request) => request.url() === url || surprises.push(request.url()));
  page.on("console", (message) => surprises.push(message.text()));
  page.on("pageerror", (error) => surprises.push(error.message));
  t.after(async () => {
    await page.close();
    assert.deepEqual(surprises, []);
  });
  await page.goto(url);
  await page.locator("#count:not(:empty)").waitFor();
  return page;
}

export const names = (page) => page.locator("summary .name").allTextContents();

/** The names that the page lists, in their own order. */
export async function search(page, text) {
  await page.getByRole("searchbox").fill(text);
  return (await names(page)).sort();
}

export async function whoCan(flags, ...question) {
  const { workloads } = JSON.parse(
    await portreeve("who-can", ...question, "--format=json", ...flags),
  );
  return workloads.map((it) => `${it.namespace}/${it.name}`).sort();
}

export async function whoCanUseBucket(flags, bucket) {
  const arns = [`arn:aws:s3:::${bucket}`, `arn:aws:s3:::${bucket}/*`];
  const answers = await Promise.all(arns.map((arn) => whoCan(flags, "s3:*", arn)));
  return [...new Set(answers.flat())].sort();
}

export function assertNoneMissed(found, expected, question) {
  assert.deepEqual(
    expected.filter((name) => !found.includes(name)),
    [],
    `missed for ${question}`,
  );
}
