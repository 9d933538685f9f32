// Names come from the cluster's users, so they reach the page only as text nodes.
"use strict";

const { workloads, unseen } = JSON.parse(document.getElementById("data").textContent);
const RISKS = ["CRITICAL", "HIGH", "MEDIUM", "LOW"];
const PAGE = 100;
const PICTURED = 12;
const PICTURED_SERVICES = 16;

const byId = (id) => document.getElementById(id);
const fullName = (object) => `${object.namespace}/${object.name}`;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter(Boolean));
  return element;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS(byId("picture").namespaceURI, tag), attributes, children);
const badge = (severity) => html("span", { class: `badge ${severity}` }, severity);
const soft = (text) => html("span", { class: "soft" }, text);

// The list

function describeRole(role) {
  const origin = role.iamrole ? `Iamrole ${role.iamrole}` : "no Iamrole seen";
  return html("div", {},
    html("b", {}, role.name), " ", soft([origin, role.caveat].filter(Boolean).join("; ")),
    html("ul", {},
      role.powers.map((power) => html("li", {}, `can ${power}`)),
      role.services.length > 0 && html("li", {}, `services: ${role.services.join(", ")}`)));
}

function describeException(exception) {
  const expiry = exception.expires ? `expires ${exception.expires}` : "never expires";
  return html("div", {},
    html("b", {}, fullName(exception)), ` from ${exception.policies.join(", ")} `,
    soft(expiry));
}

function describeFinding(finding) {
  return html("div", { class: "finding", title: finding.path },
    badge(finding.severity),
    html("b", {}, finding.id),
    html("span", {}, finding.message, finding.accepted && soft(` (accepted: ${finding.accepted})`)));
}

function facts(workload) {
  const rows = [
    ["Account", [workload.serviceAccount]],
    ["Host", workload.hostAccess.map((access) => html("div", {}, access))],
    ["Roles", workload.roles.map(describeRole)],
    ["Exceptions", workload.exceptions.map(describeException)],
    ["Findings", workload.findings.map(describeFinding)],
  ];
  return html("dl", {}, rows
    .filter(([, items]) => items.length > 0)
    .flatMap(([name, items]) => [html("dt", {}, name), html("dd", {}, items)]));
}

function row(workload) {
  const details = html("details", {},
    html("summary", {},
      badge(workload.risk),
      html("span", {}, html("b", { class: "name" }, fullName(workload)), html("small", {}, workload.kind)),
      html("span", { class: "reason" }, workload.reason)));
  details.addEventListener("toggle", () => details.append(facts(workload)), { once: true });
  return details;
}

// The picture

/** Three columns of nodes. Each node takes the colour of the worst workload that leads to it. */
function graph(shown) {
  const columns = [new Map(), new Map(), new Map()];
  const edges = new Map();
  const node = (column, key, label, workload) => {
    if (!columns[column].has(key)) {
      const index = columns[column].size;
      columns[column].set(key, { column, index, label, risk: workload.risk, users: new Set() });
    }
    columns[column].get(key).users.add(workload);
    return columns[column].get(key);
  };
  const link = (from, to, workload) => {
    const key = `${from.column} ${from.index} ${to.index}`;
    if (!edges.has(key)) edges.set(key, { from, to, risk: workload.risk, users: new Set() });
    edges.get(key).users.add(workload);
  };
  for (const workload of shown) {
    const start = node(0, workload, fullName(workload), workload);
    for (const role of workload.roles) {
      const middle = node(1, role.iamrole ?? role.name, role.name, workload);
      link(start, middle, workload);
      for (const service of role.iamrole ? role.services : ["policy not seen"]) {
        const fits = columns[2].has(service) || columns[2].size < PICTURED_SERVICES;
        const label = fits ? service : "other services";
        link(middle, node(2, label, label, workload), workload);
      }
    }
  }
  return { columns: columns.map((column) => [...column.values()]), edges: [...edges.values()] };
}

function draw(shown) {
  const layout = [
    { title: "WORKLOAD", x: 20, width: 290 },
    { title: "IAM ROLE", x: 430, width: 340 },
    { title: "AWS SERVICE", x: 910, width: 190 },
  ];
  const { columns, edges } = graph(shown);
  const rows = Math.max(...columns.map((column) => column.length));
  const y = (node) => 58 + 38 * (node.index + (rows - columns[node.column].length) / 2);

  const drawn = [];
  const highlight = (users) => {
    for (const [shape, item] of drawn) {
      shape.classList.toggle("faded", Boolean(users) && ![...item.users].some((user) => users.has(user)));
    }
  };
  for (const edge of edges.reverse()) {
    const left = layout[edge.from.column].x + layout[edge.from.column].width;
    const right = layout[edge.to.column].x;
    const bend = (left + right) / 2;
    const d = `M${left} ${y(edge.from)} C${bend} ${y(edge.from)} ${bend} ${y(edge.to)} ${right} ${y(edge.to)}`;
    drawn.push([svg("path", { class: edge.risk, d }), edge]);
  }
  for (const node of columns.flat()) {
    const { x, width } = layout[node.column];
    const room = Math.floor((width - 20) / 7.5);
    const label = node.label.length > room ? `${node.label.slice(0, room - 1)}…` : node.label;
    const shape = svg("g", { class: node.risk },
      svg("title", {}, node.label),
      svg("rect", { x, y: y(node) - 14, width, height: 28, rx: 5 }),
      svg("text", { x: x + 10, y: y(node) + 4.5 }, label));
    shape.addEventListener("mouseenter", () => highlight(node.users));
    shape.addEventListener("mouseleave", () => highlight(null));
    shape.addEventListener("click", () => {
      byId("search").value = node.label;
      refresh();
    });
    drawn.push([shape, node]);
  }
  byId("picture").setAttribute("viewBox", `0 0 1120 ${54 + 38 * rows}`);
  byId("picture").replaceChildren(
    ...layout.map(({ title, x }) => svg("text", { class: "heading", x, y: 28 }, title)),
    ...drawn.map(([shape]) => shape));
}

// Search and filters

const searchable = new Map(workloads.map((workload) => [workload, [
  fullName(workload), workload.kind, workload.serviceAccount, workload.reason,
  ...workload.roles.flatMap((role) => [role.name, role.iamrole ?? "policy not seen", ...role.services, ...role.powers]),
  ...workload.exceptions.flatMap((exception) => [fullName(exception), ...exception.policies]),
  ...workload.findings.map((finding) => finding.id),
].join("\n").toLowerCase()]));

let matching = [];

function showMore() {
  const list = byId("workloads");
  list.append(...matching.slice(list.childElementCount, list.childElementCount + PAGE).map(row));
  byId("more").hidden = list.childElementCount === matching.length;
}

function refresh() {
  const form = new FormData(byId("filters"));
  const [risks, has] = [form.getAll("risk"), form.getAll("has")];
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const namespace = byId("namespace").value;
  matching = workloads.filter((workload) =>
    (!namespace || workload.namespace === namespace) &&
    (risks.length === 0 || risks.includes(workload.risk)) &&
    has.every((field) => workload[field].length > 0) &&
    words.every((word) => searchable.get(workload).includes(word)));

  byId("count").textContent = matching.length > 0 ? `${matching.length}, worst first` : "none match";
  byId("workloads").replaceChildren();
  showMore();

  const withRoles = matching.filter((workload) => workload.roles.length > 0);
  byId("picture-section").hidden = withRoles.length === 0;
  byId("picture-note").textContent = withRoles.length > PICTURED ? `the worst ${PICTURED} of ${withRoles.length}` : "";
  draw(withRoles.slice(0, PICTURED));
}

const namespaces = [...new Set(workloads.map((workload) => workload.namespace))].sort();
byId("summary").textContent = `${counted(workloads.length, "workload")} in ${counted(namespaces.length, "namespace")}`;
byId("gaps").textContent = `${counted(unseen.length, "thing")} not seen`;
byId("namespace").append(...namespaces.map((name) => html("option", { value: name }, name)));
byId("risks").append(...RISKS.map((risk) => html("label", { class: risk },
  html("input", { type: "checkbox", name: "risk", value: risk }),
  ` ${workloads.filter((workload) => workload.risk === risk).length} ${risk.toLowerCase()}`)));
byId("unseen").append(...unseen.map((text) => html("li", {}, text)));
byId("filters").addEventListener("input", refresh);
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("more").addEventListener("click", showMore);
refresh();
