/**
 * Makes an element. Strings become text nodes, so users' text is never markup.
 * @param {string} tag
 * @param {Record<string, string>} attributes
 * @param {...(Node | string | false | null)} children
 * @returns {HTMLElement}
 */
export function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    node.setAttribute(name, value);
  }
  node.append(...children.filter((child) => child !== false && child !== null));
  return node;
}

/**
 * Makes a bar. Its size goes through the style object, which the content
 * security policy allows where it forbids the attribute.
 * @param {Record<string, string>} attributes
 * @param {"width" | "height"} dimension
 * @param {number} part
 * @param {number} whole
 */
export function bar(attributes, dimension, part, whole) {
  const node = element("div", attributes);
  node.style[dimension] = part > 0 ? `max(1px, ${(100 * part) / whole}%)` : "0";
  return node;
}

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function byId(id, type) {
  const node = document.getElementById(id);
  if (!(node instanceof type)) {
    throw new Error(`the page lacks #${id}`);
  }
  return node;
}
