// Says how a question was read, who else may, and how to get the exact answer.

import { data, fullName, wordsOf } from "./data.js";
import { button, byId, counted, figure, fill, html, pathInWords } from "./dom.js";
import { nameTest } from "./filters.js";
import { commandFor, nearMiss } from "./question.js";
import { routesFor } from "./search.js";

/**
 * @typedef {object} Answer
 * @property {import("./question.js").Question} question
 * @property {(node: number) => import("./data.js").Route | null} routeFrom
 */

/**
 * @param {URLSearchParams} filters
 * @param {Answer | null} answer
 * @param {number} shown The workloads that may, and that the other filters leave.
 * @param {(changes: Record<string, string>) => void} choose
 */
export function showAnswer(filters, answer, shown, choose) {
  const typed = filters.get("q")?.trim() ?? "";
  byId("answer").hidden = !typed;
  if (!answer) {
    fill(
      byId("headline"),
      "That is no action, ARN or bucket, so it is looked for among the names. Of AWS's resources, only a bucket needs no ARN.",
    );
    fill(byId("remarks"));
    return;
  }
  const { question, routeFrom } = answer;
  const others = data.workloads.filter((workload) => !routeFrom(workload.node));
  const hidden = data.workloads.length - others.length - shown;
  const undecided = others.filter((workload) => workload.undecided).length;
  const named = typed.includes(":") ? 0 : data.workloads.filter(nameTest(typed)).length;
  const commands = question.calls.map((call) => commandFor(call, filters.get("namespace") ?? ""));

  fill(
    byId("headline"),
    "Of what was seen, ",
    html("b", "", counted(shown, "workload")),
    ` may ${question.inWords}.`,
    hidden > 0 && ` The filters hide ${figure(hidden)} more.`,
  );
  /**
   * @param {string} sentence
   * @param {string} label
   * @param {Record<string, string>} changes
   */
  const offer = (sentence, label, changes) =>
    html(
      "p",
      "",
      `${sentence} `,
      button("link", label, () => choose(changes)),
    );
  const unseen = `${counted(undecided, "other workload")} can get credentials whose policy was not seen.`;
  const alsoName = `“${typed}” is also among the names of ${counted(named, "workload")}.`;
  const near = nearMiss(question);
  fill(
    byId("remarks"),
    subjectsOf(answer),
    leftOut(question, others),
    near && offer(near.why, "Ask that instead", { q: near.text }),
    named > 0 && offer(alsoName, "Search names instead", { q: "", name: typed }),
    undecided > 0 && offer(unseen, "Show those", { q: "", has: "undecided" }),
    html("p", "soft", "A Deny or a condition may stop some of them. For the exact answer:"),
    commands.map(commandLine),
  );
}

/**
 * Those that `who-can` names for a bucket only because `s3:GetObject` or the like covers its ARN.
 * @param {import("./question.js").Question} question
 * @param {import("./data.js").Workload[]} others
 */
function leftOut(question, others) {
  const calls = question.calls
    .filter((it) => it.isOnBucket)
    .map((it) => ({ ...it, isOnBucket: false }));
  const routeFrom = routesFor({ ...question, calls });
  const names = others.filter((it) => routeFrom(it.node)).map((it) => html("li", "", fullName(it)));
  const title = `Left out: ${counted(names.length, "workload")} with actions on objects, and none of this bucket's objects.`;
  return (
    names.length > 0 &&
    html("details", "left-out", html("summary", "", title), html("ul", "", names))
  );
}

/** @param {Answer} answer */
function subjectsOf({ routeFrom }) {
  const paths = data.subjects.flatMap(([name, node]) => {
    const route = routeFrom(node);
    return route ? [html("li", "", pathInWords([name, ...wordsOf(route)], route.conditional))] : [];
  });
  const title = paths.length === 1 ? "1 user or group" : `${figure(paths.length)} users or groups`;
  return (
    paths.length > 0 &&
    html("details", "subjects", html("summary", "", `So may ${title}.`), html("ul", "", paths))
  );
}

/** @param {string} command */
function commandLine(command) {
  const code = html("code", "", command);
  const copy = button("", "Copy", async () => {
    getSelection()?.selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(command);
      fill(copy, "Copied");
    } catch {
      // A page that is served without TLS has no clipboard.
      fill(copy, "Selected");
    }
  });
  return html("div", "command", code, copy);
}
