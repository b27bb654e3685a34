// Describes elements, and patches the document to match. Strings only ever become text nodes and
// attribute values. Only what differs is touched, so focus, selection and typed text survive.

/** @typedef {Description | string | number | false | null | undefined | Content[]} Content */

const SVG = "http://www.w3.org/2000/svg";

/** As attributes these would only be defaults, which a control ignores once it has been used. */
const LIVE_PROPERTIES = new Set(["value", "checked", "selected"]);

/** What was last rendered into each element. */
const rendered = new WeakMap();

class Description {
  constructor(tag, properties, children) {
    Object.assign(this, { tag, properties, children });
  }
}

/**
 * Describes an element. Properties are attributes, `on…` listeners, and a `key` that identifies the
 * element among its siblings.
 * @param {string} selector A tag and any classes: `td.number`.
 * @param {...(Record<string, any> | Content)} children The first may be the properties.
 * @returns {Description}
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const properties = children[0]?.constructor === Object ? { ...children.shift() } : {};

  properties.class = [...classes, properties.class].filter(Boolean).join(" ") || null;
  return new Description(tag, properties, children);
}

/**
 * @param {Element} parent
 * @param {Content} content
 */
export function render(parent, content) {
  const before = rendered.get(parent) ?? [];
  const unused = new Map(before.map((entry) => [entry.key, entry]));

  const after = flatten(content, "", []).map(({ key, item }) => {
    const old = unused.get(key);
    const isReused = old !== undefined && old.item.tag === item.tag;
    unused.delete(key);

    const node = isReused ? old.node : create(parent, item);
    update(node, item, isReused ? old.item : undefined);
    return { key, item, node };
  });

  const kept = new Set(after.map((entry) => entry.node));
  before.forEach(({ node }) => kept.has(node) || node.remove());
  arrange(parent, kept);
  rendered.set(parent, after);
}

/** Without a key, an item is known by its position, which an absent sibling does not shift. */
function flatten(content, position, items) {
  if (Array.isArray(content)) {
    content.forEach((child, index) => {
      const key = child?.properties?.key;
      flatten(child, key === undefined ? `${position}.${index}` : `${position}:${key}`, items);
    });
  } else if (content instanceof Description) {
    items.push({ key: position, item: content });
  } else if (content || content === 0) {
    items.push({ key: position, item: String(content) });
  }
  return items;
}

function create(parent, { tag }) {
  if (tag === undefined) {
    return document.createTextNode("");
  }
  const isDrawing = tag === "svg" || parent.namespaceURI === SVG;
  return isDrawing ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

function update(node, item, old) {
  if (typeof item === "string") {
    if (item !== old) node.data = item;
    return;
  }

  const previous = old?.properties ?? {};
  for (const name of Object.keys({ ...previous, ...item.properties })) {
    if (name !== "key" && item.properties[name] !== previous[name]) {
      setProperty(node, name, item.properties[name]);
    }
  }
  render(node, item.children);
}

function setProperty(element, name, value) {
  if (name.startsWith("on")) {
    element[name] = value;
  } else if (LIVE_PROPERTIES.has(name)) {
    // An option's value must be set even if it reads the same, or it follows the option's text.
    if (element[name] !== value || element.localName === "option") element[name] = value ?? "";
  } else if (value === false || value === null || value === undefined) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value === true ? "" : value);
  }
}

/** A node that moves loses focus and selection, so the others move around one that has either. */
function arrange(parent, nodes) {
  let next = parent.firstChild;

  for (const node of nodes) {
    if (node !== next && node.parentNode === parent && isInUse(node)) {
      while (next !== node) {
        next = next.nextSibling;
        next.previousSibling.remove();
      }
    }

    if (node === next) {
      next = node.nextSibling;
    } else {
      parent.insertBefore(node, next);
    }
  }
}

function isInUse(node) {
  return node.contains(document.activeElement) || node.contains(getSelection().anchorNode);
}
