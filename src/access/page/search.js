// Finds the sessions whose permissions match a question, and walks back to all who can get them.

import { data } from "./data.js";
import { covers, overlaps } from "./glob.js";
import { isOnlyOnObjects } from "./question.js";

/**
 * @typedef {{node: number, conditional: boolean, ability: string}} Goal
 * @typedef {{goal: Goal, step: number | null, rest: Next | null}} Next How a node's path goes on.
 */

/** As in `who-can`, a longer path keeps its beginning and its last step. */
const MOST_STEPS = 100;

/**
 * A path that is certain goes before a shorter one that is not.
 * @param {import("./question.js").Question} question
 * @returns {(node: number) => import("./data.js").Route | null}
 */
export function routesFor(question) {
  const goals = question.calls.flatMap(goalsOf);
  const [certain, possible] = [walkBack(goals, false), walkBack(goals, true)];
  return (node) => {
    const first = certain.get(node) ?? possible.get(node);
    if (!first) return null;
    /** @type {(number | null)[]} */
    const path = [];
    for (let next = first; next.rest; next = next.rest) path.push(next.step);
    if (path.length > MOST_STEPS) path.splice(MOST_STEPS - 1, path.length - MOST_STEPS, null);
    return { path, conditional: !certain.has(node), ability: first.goal.ability };
  };
}

/**
 * @param {import("./question.js").Call} call
 * @returns {Goal[]}
 */
function goalsOf({ action, resource, isOnBucket }) {
  const wanted = action.toLowerCase();
  const actionIn = firstIn(
    (it) => overlaps(it.toLowerCase(), wanted) && !(isOnBucket && isOnlyOnObjects(it)),
  );
  const actionExceptedIn = firstIn((it) => covers(it.toLowerCase(), wanted));
  const resourceIn = firstIn((it) => overlaps(it, resource));
  const resourceExceptedIn = firstIn((it) => covers(it, resource));
  /** @param {[import("./data.js").Permission, number]} permission */
  const matches = ([[actions, exceptActions, resources, exceptResources]]) =>
    actionIn(actions) &&
    resourceIn(resources) &&
    !actionExceptedIn(exceptActions) &&
    !resourceExceptedIn(exceptResources);

  return data.sessions.flatMap(({ node, permissions }) => {
    // The certain ones come first.
    const found = permissions.find(matches);
    if (!found) return [];
    const [[actions, exceptActions, resources, exceptResources], conditional] = found;
    const isWhole = [exceptActions, exceptResources].every((it) => data.patterns[it].length === 0);
    const ability = `allows ${isWhole ? "" : "some of "}${actionIn(actions)} on ${resourceIn(resources)}`;
    return [{ node, conditional: conditional === 1, ability }];
  });
}

/**
 * Gives the first pattern of a list that passes the test. Many roles share a list, so it remembers.
 * @param {(pattern: string) => boolean} test
 * @returns {(list: number) => string | undefined}
 */
function firstIn(test) {
  /** @type {Map<number, string | undefined>} */
  const known = new Map();
  return (list) => {
    if (!known.has(list)) known.set(list, data.patterns[list].find(test));
    return known.get(list);
  };
}

/**
 * Breadth first, and only edges that are steps count.
 * @param {Goal[]} goals
 * @param {boolean} withConditional
 */
function walkBack(goals, withConditional) {
  /** @type {Map<number, Next>} */
  const reached = new Map();
  /** @type {[number, Next][]} */
  let level = goals
    .filter((goal) => withConditional || !goal.conditional)
    .map((goal) => [goal.node, { goal, step: null, rest: null }]);
  while (level.length > 0) {
    /** @type {[number, Next][]} */
    const further = [];
    for (const [node, next] of level) {
      if (reached.has(node)) continue;
      reached.set(node, next);
      for (const [from, step, conditional] of data.edges[node]) {
        if (reached.has(from) || (conditional && !withConditional)) continue;
        if (step === null) level.push([from, next]);
        else further.push([from, { goal: next.goal, step, rest: next }]);
      }
    }
    level = further;
  }
  return reached;
}
