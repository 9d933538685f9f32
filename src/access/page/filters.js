// What the reader has chosen, which is kept in the URL, and the workloads that it leaves.

import { data, endOf, fullName, isIndirect, wordsOf } from "./data.js";

/**
 * @typedef {import("./data.js").Row} Row
 * @typedef {"q" | "name" | "namespace" | "risk" | "has" | "pick"} FilterName
 */

export const RISKS = ["CRITICAL", "HIGH", "MEDIUM", "LOW"];

/** @type {Map<string, {label: string, test: (row: Row) => boolean}>} */
export const TRAITS = new Map([
  ["roles", { label: "Role", test: ({ workload }) => workload.roles.length > 0 }],
  ["indirect", { label: "Indirect path", test: ({ route }) => isIndirect(route) }],
  ["exceptions", { label: "Exception", test: ({ workload }) => workload.exceptions.length > 0 }],
  ["hostAccess", { label: "Host access", test: ({ workload }) => workload.hostAccess.length > 0 }],
  ["undecided", { label: "Policy not seen", test: ({ workload }) => workload.undecided }],
]);

/** The picture's columns. A pick is a column's name, a colon, and the whole label of one box. */
export const COLUMNS = {
  workload: (/** @type {Row} */ row) => fullName(row.workload),
  role: (/** @type {Row} */ row) => endOf(row.route),
  ability: (/** @type {Row} */ row) => row.route.ability,
};

/** @param {Row} row */
export const picksOf = (row) =>
  Object.entries(COLUMNS).map(([column, label]) => `${column}:${label(row)}`);

export const chosenFilters = () => new URLSearchParams(location.hash.slice(1));

/**
 * @param {URLSearchParams} filters
 * @param {boolean} isNewStep Whether Back should return to the filters before.
 */
export function keepFilters(filters, isNewStep) {
  const url = new URL(location.href);
  url.hash = new URLSearchParams([...filters].filter(([, value]) => value)).toString();
  if (url.href !== location.href) history[isNewStep ? "pushState" : "replaceState"](null, "", url);
}

/**
 * @param {URLSearchParams} filters
 * @param {string} names Words that must each be in one of a workload's names.
 * @returns {(row: Row, ...ignored: FilterName[]) => boolean}
 */
export function testOf(filters, names) {
  const [namespace, pick, risks] = [
    filters.get("namespace"),
    filters.get("pick"),
    filters.getAll("risk"),
  ];
  const traits = filters.getAll("has").flatMap((it) => TRAITS.get(it) ?? []);
  const hasNames = nameTest(names);
  /** @type {[FilterName, (row: Row) => boolean][]} */
  const tests = [
    ["namespace", (row) => !namespace || row.workload.namespace === namespace],
    ["risk", (row) => risks.length === 0 || risks.includes(row.workload.risk)],
    ["has", (row) => traits.every((trait) => trait.test(row))],
    ["pick", (row) => !pick || picksOf(row).includes(pick)],
    ["name", (row) => hasNames(row.workload)],
  ];
  return (row, ...ignored) => tests.every(([name, test]) => ignored.includes(name) || test(row));
}

/**
 * @param {string} names
 * @returns {(workload: import("./data.js").Workload) => boolean}
 */
export function nameTest(names) {
  const words = names.toLowerCase().split(/\s+/).filter(Boolean);
  if (words.length === 0) return () => true;
  const tests = words.map((word) => {
    const hasWord = (/** @type {(string | null)[]} */ ...texts) =>
      texts.some((it) => it?.toLowerCase().includes(word));
    const roles = data.roles.map((it) => hasWord(it.name, it.arn, it.iamrole, ...it.services));
    const exceptions = data.exceptions.map((it) => hasWord(fullName(it), ...it.policies));
    const findings = data.findings.map((it) => hasWord(it.id));
    return (/** @type {import("./data.js").Workload} */ it) =>
      hasWord(fullName(it), it.kind, it.serviceAccount, ...wordsOf(it)) ||
      it.roles.some((role) => roles[role]) ||
      it.exceptions.some((exception) => exceptions[exception]) ||
      it.findings.some((finding) => findings[finding]);
  });
  const passing = new Set(
    data.workloads.filter((workload) => tests.every((test) => test(workload))),
  );
  return (workload) => passing.has(workload);
}
