// Three columns: workloads, the roles at which their paths end, and what those can do.
//
// The boxes are buttons, so their text wraps and a keyboard reaches them. The boxes of a column
// share its height equally, so the lines are drawn without measuring, and fit any screen or paper.

import { isIndirect } from "./data.js";
import { button, byId, counted, figure, fill, html, svg } from "./dom.js";
import { COLUMNS, picksOf } from "./filters.js";

/**
 * @typedef {import("./data.js").Row} Row
 * @typedef {{label: string, pick: string, rows: Row[]}} Box Its rows have the worst first.
 */

const MOST_ROLES = 6;
const MOST_BOXES_FOR_WORKLOADS = 12;

/** @type {[Element, Row[]][]} */
let shapes = [];
let picked = "";

/**
 * @param {Row[]} rows
 * @param {(pick: string) => void} onPick
 */
export function showPicture(rows, onPick) {
  const all = boxesOf(
    rows.filter((row) => row.route.path.length > 0),
    "role",
  );
  const roles = all.slice(0, MOST_ROLES);
  const share = Math.floor(MOST_BOXES_FOR_WORKLOADS / roles.length);
  const workloads = roles.flatMap((role) => fewOf(role, share));
  const abilities = boxesOf(
    roles.flatMap((role) => role.rows),
    "ability",
  );

  shapes = [];
  byId("picture-section").hidden = roles.length === 0;
  fill(
    byId("picture-note"),
    all.length > roles.length && `${roles.length} of ${counted(all.length, "role")}, worst first`,
  );
  fill(
    byId("picture"),
    column("Workload", workloads, onPick),
    lines(workloads, roles, true),
    column("Reaches", roles, onPick),
    lines(roles, abilities, false),
    column("Which", abilities, onPick),
  );
}

/** @param {string} pick */
export function showPick(pick) {
  picked = pick;
  highlight(pick);
  for (const box of byId("picture").querySelectorAll("button"))
    box.ariaPressed = String(box.value === pick);
}

/** @param {string} pick */
function highlight(pick) {
  for (const [shape, rows] of shapes) {
    shape.classList.toggle(
      "faded",
      pick !== "" && !rows.some((row) => picksOf(row).includes(pick)),
    );
  }
}

/**
 * @param {Row[]} rows
 * @param {keyof typeof COLUMNS} name
 * @returns {Box[]}
 */
function boxesOf(rows, name) {
  return [...Map.groupBy(rows, COLUMNS[name])].map(([label, rows]) => ({
    label,
    pick: `${name}:${label}`,
    rows,
  }));
}

/**
 * The workloads that reach a role. Where there are too many, the last box stands for the rest.
 * @param {Box} role
 * @param {number} most
 */
function fewOf(role, most) {
  const boxes = boxesOf(role.rows, "workload");
  if (boxes.length <= most) return boxes;
  const rows = boxes.splice(most - 1).flatMap((box) => box.rows);
  return [...boxes, { label: `and ${figure(rows.length)} more`, pick: role.pick, rows }];
}

/**
 * @param {string} title
 * @param {Box[]} boxes
 * @param {(pick: string) => void} onPick
 */
function column(title, boxes, onPick) {
  const elements = boxes.map(({ label, pick, rows }) => {
    // A long name wraps after its separators where it can.
    const text = label.split(/(?<=[/:.])/).flatMap((part) => [part, html("wbr", "")]);
    const box = button(`box ${rows[0].workload.risk}`, text, () =>
      onPick(pick === picked ? "" : pick),
    );
    box.value = pick;
    for (const event of ["pointerenter", "focus"])
      box.addEventListener(event, () => highlight(pick));
    for (const event of ["pointerleave", "blur"])
      box.addEventListener(event, () => highlight(picked));
    shapes.push([box, rows]);
    return box;
  });
  const group = html("div", "boxes", elements);
  [group.role, group.ariaLabel] = ["group", title];
  return [html("h3", "", title), group];
}

/**
 * @param {Box[]} left
 * @param {Box[]} right
 * @param {boolean} showsPaths
 */
function lines(left, right, showsPaths) {
  const middle = (/** @type {number} */ index, /** @type {Box[]} */ boxes) =>
    (100 * (index + 0.5)) / boxes.length;
  const ends = new Map(right.flatMap((box, index) => box.rows.map((row) => [row, index])));
  const drawn = left.flatMap((box, from) =>
    [...Map.groupBy(box.rows, (row) => ends.get(row) ?? 0)].map(([to, rows]) => {
      const [start, end] = [middle(from, left), middle(to, right)];
      const kind = showsPaths ? kindOfLine(rows) : "";
      const line = svg("path", {
        class: `${rows[0].workload.risk} ${kind}`,
        d: `M0 ${start}C50 ${start} 50 ${end} 100 ${end}`,
      });
      shapes.push([line, rows]);
      return line;
    }),
  );
  return html(
    "div",
    "lines",
    svg(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
      drawn,
    ),
  );
}

/** @param {Row[]} rows */
function kindOfLine(rows) {
  if (rows.every((row) => row.route.conditional)) return "conditional";
  return rows.every((row) => isIndirect(row.route)) ? "indirect" : "";
}
