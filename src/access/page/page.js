// Fills the page, and keeps it in step with the filters in the URL.

import { showAnswer } from "./answer.js";
import { data, worstRoute } from "./data.js";
import { button, byId, counted, figure, fill, html, pathInWords, soft } from "./dom.js";
import { chosenFilters, keepFilters, RISKS, TRAITS, testOf } from "./filters.js";
import { showList, showMoreRows } from "./list.js";
import { showPick, showPicture } from "./picture.js";
import { readQuestion } from "./question.js";
import { routesFor } from "./search.js";

const form = /** @type {HTMLFormElement} */ (byId("filters"));
const namespaceMenu = /** @type {HTMLSelectElement} */ (byId("namespace"));
const namespaces = [...new Set(data.workloads.map((workload) => workload.namespace))].sort();

/**
 * The field that is being typed in. All that is typed in one go is one step for Back.
 * @type {EventTarget | null}
 */
let typingIn = null;
/** The filters for which the picture was drawn. Picking a box leaves it, and so keeps the focus. */
let pictured = "?";

function showHeader() {
  const { time, namespace, context } = data.source;
  const cluster = data.cluster ?? context;
  const date = `${time.slice(0, 10)} ${time.slice(11, 16)} UTC`;
  document.title = `${cluster ?? "Portreeve"}: who can reach what, ${date}`;
  fill(byId("cluster"), cluster ? `in ${cluster}` : "in a cluster without a name");
  const where = namespace ? `the namespace ${namespace}` : counted(namespaces.length, "namespace");
  fill(
    byId("summary"),
    [date, `${counted(data.workloads.length, "workload")} in ${where}`].join(" · "),
  );
  fill(byId("gaps"), `${counted(data.unseen.length, "thing")} not seen`);
  fill(
    byId("unseen"),
    data.unseen.map((text) => html("li", "", text)),
  );
}

function showFixes() {
  const { fixFirst, dangerousPaths } = data;
  const cut = fixFirst.reduce((sum, fix) => sum + fix.cuts, 0);
  const all = counted(dangerousPaths, "dangerous path");
  const none =
    dangerousPaths === 0
      ? "no dangerous path in what was seen"
      : `no one change cuts any of the ${all}`;
  fill(byId("fix-note"), cut > 0 ? `to cut ${figure(cut)} of ${all}` : none);
  fill(
    byId("fixes"),
    fixFirst.map((fix) => {
      const share = html("span", "");
      share.style.width = `${(100 * fix.cuts) / dangerousPaths}%`;
      return html(
        "li",
        "",
        html("b", "", fix.advice),
        html("span", "cuts", `cuts ${counted(fix.cuts, "path")}`, html("span", "bar", share)),
        html("span", "to", soft("to "), fix.reaching),
        html("span", "to", soft("such as "), pathInWords(fix.example.split(" → "), false)),
      );
    }),
  );
}

/**
 * @param {string} name
 * @param {string} value
 * @param {string} label
 */
function checkbox(name, value, label) {
  const input = Object.assign(html("input", ""), { type: "checkbox", name, value });
  return html("label", name === "risk" ? value : "", input, ` ${label} `, html("span", "count"));
}

/** Each count is of the workloads that choosing it would give. */
function refresh() {
  const filters = chosenFilters();
  const typed = filters.get("q") ?? "";
  const question = readQuestion(typed);
  const answer = question && { question, routeFrom: routesFor(question) };
  const passes = testOf(filters, `${filters.get("name") ?? ""} ${question ? "" : typed}`);
  const all = data.workloads.flatMap((workload) => {
    const route = answer ? answer.routeFrom(workload.node) : worstRoute(workload);
    return route ? [{ workload, route }] : [];
  });
  const rows = all.filter((row) => passes(row));

  const byRisk = Map.groupBy(
    all.filter((row) => passes(row, "risk")),
    (row) => row.workload.risk,
  );
  for (const input of form.querySelectorAll("input")) {
    if (input.type !== "checkbox") continue;
    const trait = TRAITS.get(input.value);
    const having = trait ? rows.filter(trait.test) : (byRisk.get(input.value) ?? []);
    fill(/** @type {Element} */ (input.nextElementSibling), figure(having.length));
  }
  const byNamespace = Map.groupBy(
    all.filter((row) => passes(row, "namespace")),
    (row) => row.workload.namespace,
  );
  for (const option of [...namespaceMenu.options].slice(1)) {
    fill(option, `${option.value} (${figure(byNamespace.get(option.value)?.length ?? 0)})`);
  }

  const isFiltered = filters.size > 0;
  const count = isFiltered
    ? `${figure(rows.length)} of ${figure(data.workloads.length)}`
    : figure(rows.length);
  fill(byId("count"), rows.length > 0 ? `${count}, worst first` : "none match");
  byId("clear").hidden = !isFiltered;
  showAnswer(filters, answer, rows.length, choose);
  showList(rows, answer !== null);

  const pick = filters.get("pick") ?? "";
  fill(
    byId("picked"),
    pick && button("", `Only ${pick.slice(pick.indexOf(":") + 1)} ×`, () => choose({ pick: "" })),
  );
  filters.delete("pick");
  if (pictured !== filters.toString()) {
    pictured = filters.toString();
    showPicture(
      all.filter((row) => passes(row, "pick")),
      (it) => choose({ pick: it }),
    );
  }
  showPick(pick);
}

function loadFilters() {
  const filters = chosenFilters();
  for (const input of form.querySelectorAll("input")) {
    if (input.type === "checkbox") input.checked = filters.getAll(input.name).includes(input.value);
    else input.value = filters.get(input.name) ?? "";
  }
  // A link from another day's page may name a namespace that is gone.
  const namespace = filters.get("namespace") ?? "";
  const options = [...new Set([...namespaces, namespace])]
    .filter(Boolean)
    .map((it) => new Option(it, it));
  fill(namespaceMenu, new Option("All namespaces", ""), options).value = namespace;
  typingIn = null;
  refresh();
}

/** @param {Record<string, string>} changes */
function choose(changes) {
  const filters = chosenFilters();
  for (const [name, value] of Object.entries(changes)) filters.set(name, value);
  keepFilters(filters, true);
  loadFilters();
}

form.addEventListener("input", ({ target }) => {
  // This drops the pick, whose box the new picture may not have.
  const fields = [...new FormData(form)].map(([name, value]) => [name, String(value)]);
  keepFilters(new URLSearchParams(fields), target !== typingIn);
  typingIn = target instanceof HTMLInputElement && target.type !== "checkbox" ? target : null;
  refresh();
});
form.addEventListener("change", () => {
  typingIn = null;
});
form.addEventListener("submit", (event) => event.preventDefault());
byId("clear").addEventListener("click", () => {
  keepFilters(new URLSearchParams(), true);
  loadFilters();
  byId("search").focus();
});
byId("more").addEventListener("click", () => showMoreRows());
// A link would replace the filters in the URL.
byId("gaps").addEventListener("click", () => byId("unseen-section").focus());
addEventListener("keydown", (event) => {
  if (event.key !== "/" || document.activeElement?.matches("input:not([type=checkbox]), select"))
    return;
  event.preventDefault();
  byId("search").focus();
});
addEventListener("popstate", loadFilters);
addEventListener("beforeprint", () => showMoreRows(Infinity));

showHeader();
showFixes();
fill(
  byId("risks"),
  RISKS.map((risk) => checkbox("risk", risk, risk[0] + risk.slice(1).toLowerCase())),
);
fill(
  byId("traits"),
  [...TRAITS].map(([value, { label }]) => checkbox("has", value, label)),
);
loadFilters();
