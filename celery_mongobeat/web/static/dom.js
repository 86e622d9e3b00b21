// Builds elements, and brings the page in line with them. A string is always text, never markup.

export const $ = (selector) => document.querySelector(selector);
export const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];

export function h(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (isShown(value)) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(isShown));
  return element;
}

const isShown = (value) => value !== null && value !== undefined && value !== false;
const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

// Only what differs is touched, so a refresh keeps the focus, the selection and what is being typed.
export function patch(live, wanted) {
  const spare = new Map();
  for (const node of live.childNodes) {
    if (!spare.has(keyOf(node))) spare.set(keyOf(node), []);
    spare.get(keyOf(node)).push(node);
  }
  const nodes = [...wanted.childNodes].map((node) => {
    const match = spare.get(keyOf(node))?.shift();
    return match ? update(match, node) : node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  nodes.forEach((node, index) => {
    // A node that is moved loses the focus, so the others make way for it.
    while (node.contains(document.activeElement) && live.childNodes[index] !== node) live.append(live.childNodes[index]);
    if (live.childNodes[index] !== node) live.insertBefore(node, live.childNodes[index] ?? null);
  });
}

function update(live, wanted) {
  if (live.isEqualNode(wanted)) return live;
  if (live.nodeType === Node.TEXT_NODE) {
    live.data = wanted.data;
    return live;
  }
  if (live.nodeName === "DETAILS") wanted.open = live.open; // The user's choice.
  for (const name of live.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) live.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (live.getAttribute(name) !== value) live.setAttribute(name, value);
  }
  patch(live, wanted);
  return live;
}

// Once someone has used a field, it ignores its attributes. This makes each field show them again.
export function resetFields(form) {
  const focused = document.activeElement;
  for (const field of form?.elements ?? []) {
    if (field.type === "checkbox") field.checked = field.defaultChecked;
    else if (field.matches("select")) field.value = field.querySelector("[selected]")?.value ?? "";
    else if (field !== focused && field.value !== field.defaultValue && field.matches("input, textarea")) field.value = field.defaultValue;
  }
}
