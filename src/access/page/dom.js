// Builds elements. Names come from the cluster's users, so they reach the page only as text nodes.

/** @typedef {Node | string | false | null | undefined} Child */

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @template {Element} E
 * @param {E} element
 * @param {(Child | Child[])[]} children They replace those that it has.
 */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Child | Child[])[]} children
 */
export function html(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  return fill(element, ...children);
}

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, children = []) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return fill(element, children);
}

/**
 * @param {string} className
 * @param {Child | Child[]} label
 * @param {() => void} onClick
 */
export function button(className, label, onClick) {
  const element = html("button", className, label);
  element.type = "button";
  element.addEventListener("click", onClick);
  return element;
}

/** @param {string} severity */
export const badge = (severity) => html("span", `badge ${severity}`, severity);

/** @param {Child | Child[]} text */
export const soft = (text) => html("span", "soft", text);

/** @param {number} count */
export const figure = (count) => count.toLocaleString("en");

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${figure(count)} ${noun}${count === 1 ? "" : "s"}`;

/**
 * @param {string[]} words Whoever takes the path, and then its steps.
 * @param {boolean} conditional
 */
export function pathInWords(words, conditional) {
  const parts = words.flatMap((it, index) => [index > 0 && soft(" → "), html("span", "step", it)]);
  return html("span", "path", parts, conditional && [" ", html("span", "tag", "conditional")]);
}
