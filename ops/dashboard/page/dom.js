// Builds and updates the page. A string only ever becomes a text node or an attribute's value.

const SVG = "http://www.w3.org/2000/svg";
const HANDLERS = ["onclick", "onsubmit", "onchange", "oninput"];

function fill(element, classes, parts) {
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const part of parts.flat(Infinity)) {
    if (part instanceof Node) element.append(part);
    else if (part?.constructor === Object) setAll(element, part);
    else if (part || part === 0) element.append(String(part));
  }
  return element;
}

function setAll(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (value !== false && value != null)
      element.setAttribute(name, value === true ? "" : value);
  }
}

/** Builds an element: h("p.note", {title: "a hint"}, "text", [children]) */
export function h(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes, parts);
}

export function svg(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS(SVG, tag), classes, parts);
}

/** Sets an element's children, changing only what differs, so focus, typing and clicks survive. */
export function show(parent, ...parts) {
  patchChildren(parent, h("div", parts));
}

function patchChildren(parent, wanted) {
  const children = [...wanted.childNodes];
  children.forEach((fresh, place) => {
    const old = parent.childNodes[place];
    if (!old) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) old.replaceWith(fresh);
    else if (fresh instanceof Element) patchElement(old, fresh);
    else if (old.data !== fresh.data) old.data = fresh.data;
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

function patchElement(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  patchChildren(old, fresh);
}

/** Builds a table. A heading that starts with ">" marks a column of numbers. */
export function table(headings, rows) {
  const kinds = headings.map((heading) => (heading.startsWith(">") ? ".number" : ""));
  const head = headings.map((heading, n) => h(`th${kinds[n]}`, heading.replace(">", "")));
  const body = rows.map((cells) =>
    h(
      "tr",
      cells.map((cell, n) => h(`td${kinds[n]}`, cell)),
    ),
  );
  return h("div.scroll", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

export const pill = (tone, text) => h(`span.pill.${tone}`, text);
export const field = (label, input) => h("label", h("span", label), input);
export const name = (text) => h("bdi", text);

export function choice(attributes, options, chosen) {
  const option = ([value, text]) => h("option", { value, selected: value === chosen }, text);
  return h("select", attributes, options.map(option));
}

/** Returns a submit handler that gives `handle` the form's fields, with the pressed button's. */
export function submitting(handle) {
  return (event) => {
    event.preventDefault();
    handle(Object.fromEntries(new FormData(event.target, event.submitter)));
  };
}
