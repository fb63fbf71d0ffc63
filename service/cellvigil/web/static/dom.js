// Elements are built from nodes and never from markup, so a user's text stays text.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return show(element, children);
}

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export function show(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export const hours = (seconds) => `${(seconds / 3600).toFixed(1)} h`;
export const words = (name) => name.replaceAll("_", " ");
export const EVENT_NAMES = { mitosis: "division", death: "death", cell: "cell" };

export function complain(text) {
  const line = document.getElementById("trouble");
  line.textContent = text;
  line.hidden = !text;
}

export async function ask(url, body) {
  const change = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(url, body && change);
  if (!response.ok) throw new Error((await response.json()).error);
  return url.includes(".svg") ? response.text() : response.json();
}

// Calls never overlap, and the last one asked for always runs: a slider cannot outrun the server.
export function latest(work) {
  let running, again;
  return () => {
    again = true;
    running ??= (async () => {
      try {
        while (again) {
          again = false;
          await work();
        }
      } finally {
        running = null;
      }
    })();
    return running;
  };
}

export const table = (names, rows) =>
  h("div", { class: "scroll" }, h("table", {},
    h("tr", {}, names.map((name) => h("th", {}, name))),
    rows.map((row) => h("tr", {}, row.map((cell) => h("td", {}, cell))))));
