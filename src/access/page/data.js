// What `data.rs` and `search.rs` wrote into the page.

import { byId } from "./dom.js";

/**
 * @typedef {object} Workload Its lists of numbers are positions in the lists of `Data`.
 * @property {string} namespace
 * @property {string} name
 * @property {string} kind
 * @property {string} serviceAccount
 * @property {number} node
 * @property {string} risk
 * @property {string} reason
 * @property {(number | null)[]} path
 * @property {boolean} conditional
 * @property {string} ability
 * @property {boolean} undecided
 * @property {string[]} hostAccess
 * @property {string[]} notes
 * @property {number[]} roles
 * @property {number[]} exceptions
 * @property {number[]} findings
 * @property {string[]} quoted
 *
 * @typedef {object} Role
 * @property {string} name
 * @property {string | null} arn
 * @property {string | null} iamrole
 * @property {string | null} caveat
 * @property {string[]} services
 * @property {string[]} powers
 *
 * @typedef {{namespace: string, name: string, policies: string[], expires: string | null}} Exception
 * @typedef {{id: string, severity: string, path: string, message: (string | number)[], accepted: string | null}} Finding
 * @typedef {{advice: string, cuts: number, reaching: string, example: string}} Fix
 * @typedef {{words: string, name: string, own: boolean}} Step
 * @typedef {[actions: number, exceptActions: number, resources: number, exceptResources: number]} Permission
 *
 * @typedef {object} Data
 * @property {{time: string, namespace: string | null, context: string | null, flags: string[]}} source
 * @property {string | null} cluster
 * @property {Fix[]} fixFirst
 * @property {number} dangerousPaths
 * @property {string[]} unseen
 * @property {Workload[]} workloads The worst first.
 * @property {[name: string, node: number][]} subjects
 * @property {Role[]} roles
 * @property {Exception[]} exceptions
 * @property {Finding[]} findings
 * @property {string[][]} patterns
 * @property {{node: number, permissions: [Permission, conditional: number][]}[]} sessions
 * @property {Step[]} steps
 * @property {[from: number, step: number | null, conditional: number][][]} edges
 *
 * @typedef {object} Route A path, and what can be done at its end.
 * @property {(number | null)[]} path
 * @property {boolean} conditional
 * @property {string} ability
 *
 * @typedef {{workload: Workload, route: Route}} Row
 */

/** @param {string} base64 */
function unpack(base64) {
  const bytes = Uint8Array.from(atob(base64), (it) => it.charCodeAt(0));
  return new Response(
    new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")),
  ).json();
}

const { type: dataType, text: dataText } = /** @type {HTMLScriptElement} */ (byId("data"));

/** @type {Data} */
export const data = dataType === "application/json" ? JSON.parse(dataText) : await unpack(dataText);

/** @param {{namespace: string, name: string}} object */
export const fullName = (object) => `${object.namespace}/${object.name}`;

/** @param {Route} route */
export const wordsOf = (route) =>
  route.path.map((step) => (step === null ? "…" : data.steps[step].words));

/**
 * The name of the role at which it ends, or "cluster administrator".
 * @param {Route} route
 */
export const endOf = (route) => data.steps[route.path.at(-1) ?? -1]?.name ?? "";

/** @param {Route} route */
export const isIndirect = (route) =>
  route.path.some((step) => step === null || !data.steps[step].own);

/**
 * The path to the worst that it can reach.
 * @param {Workload} workload
 * @returns {Route}
 */
export function worstRoute({ path, conditional, ability }) {
  const words = ability.replace(/^(that|whose) /, "").replace(/^for /, "can use ");
  return { path, conditional, ability: words || (path.length > 0 ? "controls the cluster" : "") };
}
