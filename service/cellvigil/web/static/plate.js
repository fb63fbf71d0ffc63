// Every field at a glance.

import { ask, h, show, svg, words } from "./dom.js";

function sparkline(counts) {
  const top = Math.max(1, ...counts), step = 100 / Math.max(1, counts.length - 1);
  const points = counts.map((count, at) => `${at * step},${21 - (20 * count) / top}`).join(" ");
  return svg("svg", { viewBox: "0 0 100 22", preserveAspectRatio: "none", class: "trend" }, svg("polyline", { points }));
}

// Rows and columns of wells, if every field has one. Those that nobody uses are left out.
function layOut(fields, cardOf) {
  if (fields.length < 2 || !fields.every((field) => /^[A-P]\d+$/.test(field.well))) {
    return h("div", { class: "cards" }, fields.map(cardOf));
  }
  const rows = [...new Set(fields.map((field) => field.well[0]))].sort();
  const columns = [...new Set(fields.map((field) => +field.well.slice(1)))].sort((a, b) => a - b);
  const wells = h("div", { class: "wells" }, rows.map((row) => columns.map((column) =>
    h("div", { class: "well" }, fields.filter((field) => field.well === row + column).map(cardOf)))));
  wells.style.setProperty("--columns", columns.length);
  return h("div", { class: "scroll" }, wells);
}

export function platePage({ api, link }) {
  const element = h("div"), cards = new Map();
  let layout;

  function cardOf({ field }) {
    const card = { image: h("img", { loading: "lazy", alt: "" }), caption: h("div") };
    card.element = h("a", { class: "card", href: link("field", { field }) }, card.image, card.caption);
    cards.set(field, card);
    return card.element;
  }

  function fill(field) {
    const card = cards.get(field.field), content = JSON.stringify(field);
    if (card.content === content) return;
    card.content = content;
    card.element.classList.toggle("alarmed", field.firing.length > 0);
    const source = `${api}/fields/${field.field}/frames/${field.picture}.jpg?thumbnail`;
    if (field.picture !== null && card.image.getAttribute("src") !== source) card.image.src = source;
    const count = field.live !== null ? `${field.live} live` : field.dead !== null ? `${field.dead} dead` : "";
    show(card.caption, h("b", { title: field.label }, field.label), h("span", {}, count), sparkline(field.trend),
      field.treatment && h("small", {}, field.treatment) || null,
      field.unfamiliar && h("small", { class: "alarm" }, "? Unlike what the model knows: teach it"),
      field.firing.map((rule) => h("small", { class: "alarm" }, `▲ ${words(rule)}`)));
  }

  async function refresh() {
    const { fields } = await ask(`${api}/plate`), now = fields.map((field) => field.field + field.well).join();
    if (now !== layout) show(element, layOut(fields, cardOf));
    layout = now;
    fields.forEach(fill);
  }
  return { element, refresh };
}
