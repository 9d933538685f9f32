// Reads what was typed as a question for `who-can`.

import { data, fullName } from "./data.js";
import { covers, overlaps } from "./glob.js";

/**
 * @typedef {object} Call One action and one resource. Both may be patterns.
 * @property {string} action
 * @property {string} resource
 * @property {boolean} [isOnBucket] Actions on objects do nothing to the bucket itself.
 *
 * @typedef {{calls: Call[], inWords: string}} Question
 */

const ACTION = /^(\*|[\w*?][\w*?-]*:[\w*?-]*)$/;
const BUCKET = /^(s3:\/\/)?([A-Za-z0-9*?][\w.*?-]*)(?:\/(.*))?$/;
const OBJECT = /^(arn:[^:]*:s3:::|s3:\/\/)?[^:/]+\//;
const OBJECT_ACTIONS = ["s3:getobject*", "s3:putobject*", "s3:deleteobject*"];
const ARN_FIELDS = 6;

/** @param {string} action */
export const isOnlyOnObjects = (action) =>
  OBJECT_ACTIONS.some((it) => covers(it, action.toLowerCase()));

/** @param {string} action */
const isOfS3 = (action) => overlaps(action.split(":")[0].toLowerCase(), "s3");

/**
 * An action, a resource, or both in either order.
 * @param {string} text
 * @returns {Question | null} Null if it is none of those.
 */
export function readQuestion(text) {
  const words = text.split(/\s+/).filter(Boolean).map(unquoted);
  // An object's key may end in a word such as 12:30.
  const isOfKey = (/** @type {number} */ at) =>
    at > 0 && OBJECT.test(words[0]) && !isOfS3(words[at]);
  const at = [0, words.length - 1].find(
    (it) => ACTION.test(words[it] ?? "") && !words[it].startsWith("arn:") && !isOfKey(it),
  );
  const action = at === undefined ? undefined : words[at].replace(/:$/, ":*");
  // An object's key may have spaces, which stay as they were typed.
  const rest = at === undefined ? text : text.trim().replace(at === 0 ? /^\S+/ : /\S+$/, "");
  const resource = unquoted(rest.trim());
  const verb = action && action !== "*" ? action : "do something";

  if (!resource || resource === "*") {
    return action
      ? { calls: [{ action, resource: "*" }], inWords: `${verb} on some resource` }
      : null;
  }
  if (resource.startsWith("arn:") || (resource.startsWith("*") && resource.includes(":"))) {
    const inWords = `${action ?? "do something"} on ${resource}`;
    return { calls: [{ action: action ?? "*", resource: completed(resource) }], inWords };
  }
  const [, scheme, bucket, key] = BUCKET.exec(resource) ?? [];
  const isWorkload = () => data.workloads.some((it) => fullName(it).startsWith(resource));
  if (!bucket || (key !== undefined && !scheme && !action && isWorkload())) return null;
  return action && !isOfS3(action) ? null : onBucket(action, bucket, key);
}

/**
 * A question that is more likely to be what was meant.
 * @param {Question} question
 */
export function nearMiss({ calls: [{ action, resource }] }) {
  const withSuffix = (/** @type {string} */ suffix) => `${action} ${resource}${suffix}`;
  if (/^arn:[^:]*:s3:::[^/*]+\/?$/.test(resource) && /object|[*?]/i.test(action)) {
    return {
      why: "A bucket's objects end in /*.",
      text: withSuffix(resource.endsWith("/") ? "*" : "/*"),
    };
  }
  // A name such as `shop-secret` has the same shape, but the random one nearly always has a capital.
  if (
    /^arn:[^:]*:secretsmanager:/.test(resource) &&
    !/(\*|-(?![a-z]{6})[\w?]{6})$/.test(resource)
  ) {
    return { why: "A secret's ARN ends in six random characters.", text: withSuffix("-??????") };
  }
  return null;
}

/**
 * @param {string | undefined} action
 * @param {string} bucket
 * @param {string | undefined} key
 * @returns {Question}
 */
function onBucket(action, bucket, key) {
  const call = { action: action ?? "s3:*", resource: `arn:${partition()}:s3:::${bucket}` };
  const verb = action ? `${action} on` : "use";
  if (key) {
    const objects = key.endsWith("/") ? `${key}*` : key;
    return {
      calls: [{ ...call, resource: `${call.resource}/${objects}` }],
      inWords: `${verb} s3://${bucket}/${objects}`,
    };
  }
  const calls = [
    { ...call, resource: `${call.resource}/*` },
    ...(isOnlyOnObjects(call.action) ? [] : [{ ...call, isOnBucket: true }]),
  ];
  return { calls, inWords: `${verb} the bucket ${bucket} or its objects` };
}

/** A cluster's roles are all in one partition, such as `aws-cn`. */
function partition() {
  const isArn = (/** @type {string} */ text) => /^arn:aws[a-z-]*:/.test(text);
  const arn = data.roles.find((role) => role.arn)?.arn ?? data.patterns.flat().find(isArn);
  return arn?.split(":")[1] ?? "aws";
}

/** @param {string} text As it may be pasted from a command or a policy. */
function unquoted(text) {
  return text.replace(/^(["'])(.*)\1,?$/, "$2");
}

/** @param {string} arn IAM reads the fields that it lacks as `*`. */
function completed(arn) {
  const missing = ARN_FIELDS - arn.split(":").length;
  return arn.startsWith("arn:") && !arn.endsWith("*") && missing > 0
    ? arn + ":*".repeat(missing)
    : arn;
}

/**
 * The command that gives the exact answer from the same input, for a POSIX shell.
 * @param {Call} call
 * @param {string} namespace Empty for all that the page has.
 */
export function commandFor({ action, resource }, namespace) {
  const within = data.source.namespace ?? namespace;
  const flags = data.source.flags.filter((it) => !it.startsWith("--namespace="));
  const words = [
    action,
    ...(resource === "*" ? [] : [resource]),
    ...(within ? [`--namespace=${within}`] : []),
    ...flags,
  ];
  const quote = (/** @type {string} */ word) =>
    /^[\w:/.,=@+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
  return `portreeve who-can ${words.map(quote).join(" ")}`;
}
