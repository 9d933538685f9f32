// The list of workloads. Each opens to all that it holds.

import { data, fullName, wordsOf } from "./data.js";
import { badge, byId, figure, fill, html, pathInWords, soft } from "./dom.js";

const ROWS_AT_A_TIME = 100;

/** @type {import("./data.js").Row[]} */
let listed = [];
let isAnswer = false;

/**
 * @param {import("./data.js").Row[]} rows
 * @param {boolean} answersQuestion
 */
export function showList(rows, answersQuestion) {
  [listed, isAnswer] = [rows, answersQuestion];
  fill(byId("workloads"));
  showMoreRows();
}

export function showMoreRows(count = ROWS_AT_A_TIME) {
  const list = byId("workloads");
  const start = list.childElementCount;
  for (const row of listed.slice(start, start + count)) list.append(describeRow(row));
  const left = listed.length - list.childElementCount;
  fill(byId("more"), `Show more (${figure(left)} left)`).hidden = left === 0;
}

/** @param {import("./data.js").Row} row */
function describeRow({ workload, route }) {
  const name = fullName(workload);
  const details = html(
    "details",
    "",
    html(
      "summary",
      "",
      badge(workload.risk),
      html("span", "", html("b", "name", name), " ", html("small", "", workload.kind)),
      !isAnswer && html("span", "reason", workload.reason),
      route.path.length > 0 && pathInWords([name, ...wordsOf(route)], route.conditional),
      isAnswer && html("span", "reason soft", `which ${route.ability}`),
    ),
  );
  details.addEventListener("toggle", () => details.append(describeFacts(workload)), { once: true });
  return details;
}

/** @param {import("./data.js").Workload} workload */
function describeFacts(workload) {
  const line = (/** @type {string} */ text) => html("div", "", text);
  /** @type {[string, HTMLElement[]][]} */
  const facts = [
    ["Risk", isAnswer ? [line(workload.reason)] : []],
    ["Account", [line(workload.serviceAccount)]],
    ["Host", workload.hostAccess.map(line)],
    ["Roles", workload.roles.map((it) => describeRole(data.roles[it]))],
    ["Notes", workload.notes.map(line)],
    ["Exceptions", workload.exceptions.map((it) => describeException(data.exceptions[it]))],
    [
      "Findings",
      workload.findings.map((it) => describeFinding(data.findings[it], workload.quoted)),
    ],
  ];
  const present = facts.filter(([, items]) => items.length > 0);
  return html(
    "dl",
    "",
    present.flatMap(([name, items]) => [html("dt", "", name), html("dd", "", items)]),
  );
}

/** @param {import("./data.js").Role} role */
function describeRole(role) {
  const remarks = [role.iamrole ? `Iamrole ${role.iamrole}` : role.arn, role.caveat];
  return html(
    "div",
    "",
    html("b", "", role.name),
    " ",
    soft(remarks.filter(Boolean).join("; ")),
    html(
      "ul",
      "",
      role.powers.map((power) => html("li", "", `can ${power}`)),
      role.services.length > 0 && html("li", "", `services: ${role.services.join(", ")}`),
    ),
  );
}

/** @param {import("./data.js").Exception} exception */
function describeException(exception) {
  const expiry = exception.expires ? `expires ${exception.expires}` : "never expires";
  return html(
    "div",
    "",
    html("b", "", fullName(exception)),
    ` from ${exception.policies.join(", ")} `,
    soft(expiry),
  );
}

/**
 * @param {import("./data.js").Finding} finding
 * @param {string[]} quoted
 */
function describeFinding({ id, severity, path, message, accepted }, quoted) {
  const text = message.map((part) => (typeof part === "number" ? quoted[part] : part)).join('"');
  const element = html(
    "div",
    "finding",
    badge(severity),
    html("b", "", id),
    html("span", "", text, accepted !== null && soft(` (accepted: ${accepted})`)),
  );
  element.title = path;
  return element;
}
