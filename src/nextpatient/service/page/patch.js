// Brings the page up to date by changing the elements that it has, which keep their scroll and focus.

const HANDLERS = ["onclick", "onkeydown", "onpointerdown", "onpointermove"];

function update(node, fresh) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  for (const name of HANDLERS) node[name] = fresh[name];
  fill(node, [...fresh.childNodes]);
}

function fill(parent, children) {
  const unused = new Set(parent.childNodes);
  const nodes = children.map((fresh) => {
    if (unused.delete(fresh) || fresh.nodeName === "svg") return fresh;
    for (const node of unused) {
      if (node.nodeName !== fresh.nodeName || node.id !== fresh.id || children.includes(node)) continue;
      unused.delete(node);
      update(node, fresh);
      return node;
    }
    return fresh;
  });
  for (const node of unused) node.remove();
  nodes.forEach((node, at) => {
    if (parent.childNodes[at] !== node) parent.insertBefore(node, parent.childNodes[at] ?? null);
  });
  return nodes;
}

/** Make an element hold the likes of some children. Returns the elements that now stand for them. */
export function patch(parent, children) {
  const focused = document.activeElement;
  const nodes = fill(parent, children);
  if (focused.isConnected && document.activeElement !== focused) focused.focus({ preventScroll: true });
  return nodes;
}
