// Compares patterns in which `*` is any text and `?` any one character.

/**
 * Whether some text matches both.
 * @param {string} a
 * @param {string} b
 */
export function overlaps(a, b) {
  return canAlign(a, b, true);
}

/**
 * True only if every text that matches the second pattern matches the first.
 * @param {string} wide
 * @param {string} narrow
 */
export function covers(wide, narrow) {
  return canAlign(wide, narrow, false);
}

/** @param {string} character */
const isWildcard = (character) => character === "*" || character === "?";

/**
 * It takes time by the product of the two lengths, however many wildcards there are.
 * @param {string} first
 * @param {string} second
 * @param {boolean} isMutual Whether the second's wildcards may also stand for the first's text.
 */
function canAlign(first, second, isMutual) {
  // Nearly all pairs differ before their first wildcard.
  for (let at = 0; !isWildcard(first[at]) && !isWildcard(second[at]); at++) {
    if (first[at] !== second[at]) return false;
    if (at === first.length) return true;
  }
  const [a, b] = [[...first], [...second]];
  // `row[j]` is set if the first i characters of `a` can be aligned with the first j of `b`.
  let row = new Uint8Array(b.length + 1);
  row[0] = 1;
  for (let i = 0; ; i++) {
    const next = new Uint8Array(b.length + 1);
    for (let j = 0; j <= b.length; j++) {
      if (!row[j]) continue;
      if (a[i] === "*" || (isMutual && b[j] === "*")) {
        next[j] = 1;
        if (j < b.length) row[j + 1] = 1;
      } else if (j < b.length && b[j] !== "*") {
        if (a[i] === b[j] || a[i] === "?" || (isMutual && b[j] === "?")) next[j + 1] = 1;
      }
    }
    if (i === a.length) return row[b.length] === 1;
    row = next;
  }
}
