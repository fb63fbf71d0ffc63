// Film strips of events, each of which one key confirms or rejects.

import { EVENT_NAMES, ask, h, hours, show } from "./dom.js";

export function gallery({ api, link }, onAnswer = () => {}) {
  const element = h("div", { class: "gallery" });
  let cards = [], at = 0;

  function select(index, scroll = true) {
    at = Math.max(0, Math.min(index, cards.length - 1));
    cards.forEach((card, place) => card.element.classList.toggle("selected", place === at));
    if (scroll) cards[at]?.element.scrollIntoView({ block: "nearest" });
  }

  function cardOf(event) {
    const { field, frame, x, y, kind } = event, name = EVENT_NAMES[kind];
    const button = (value, text) => h("button", { onclick: () => answer(event.answer === value ? null : value) }, text);
    const yes = button(true, `✓ A ${name}`), no = button(false, `✗ No ${name}`);
    const press = () => [[yes, true], [no, false]].map(([one, value]) => one.setAttribute("aria-pressed", event.answer === value));
    async function answer(value) {
      select(cards.findIndex((card) => card.event === event) + (value !== null));
      await ask(`${api}/labels`, { field, frame, x, y, kind, answer: value });
      event.answer = value;
      press();
      onAnswer();
    }
    press();
    const strip = h("div", { class: "strip" },
      h("img", { src: `${api}/events/${event.seq}.jpg`, loading: "lazy", alt: `Frames ${event.strip.join(", ")}` }),
      h("div", {}, event.strip.map((one) => h("span", { class: one === frame && "moment" }, one))));
    strip.style.setProperty("--tiles", event.strip.length);
    const caption = h("figcaption", {},
      h("span", {}, h("b", {}, event.reported ? name : `${name}?`), " in ",
        h("a", { href: link("field", { field, frame, x, y }) }, `${event.label}, ${hours(event.time_s)}`),
        h("small", { title: `model ${event.model}` }, ` ${Math.round(100 * event.probability)}%`)),
      h("span", {}, yes, no));
    return { event, answer, element: h("figure", {}, strip, caption) };
  }

  function present(events, whenEmpty) {
    const known = new Map(cards.map((card) => [card.event.seq, card])), selected = cards[at];
    cards = events.map((event) => known.get(event.seq) ?? cardOf(event));
    show(element, cards.length ? cards.map((card) => card.element) : h("p", { class: "empty" }, whenEmpty));
    select(cards.indexOf(selected), false);
  }

  const keys = {
    y: () => cards[at]?.answer(true), n: () => cards[at]?.answer(false), Backspace: () => cards[at]?.answer(null),
    ArrowRight: () => select(at + 1), ArrowDown: () => select(at + 1),
    ArrowLeft: () => select(at - 1), ArrowUp: () => select(at - 1),
  };
  return { element, keys, present, isUntouched: () => at === 0, isDone: () => cards.every((card) => card.event.answer !== null) };
}

export const keyHint = () => h("p", { class: "hint" },
  "Watch the middle of each strip. ", h("kbd", {}, "Y"), " confirms, ", h("kbd", {}, "N"), " rejects, ",
  h("kbd", {}, "←"), h("kbd", {}, "→"), " move on.");

export function eventsPage(context) {
  const { api, link, query } = context, strips = gallery(context), older = h("p");
  const filters = Object.fromEntries([...query].filter(([name]) => ["field", "alert", "kind"].includes(name)));
  const tab = (kind, text) =>
    h("a", { href: link("events", { ...filters, kind }), "aria-current": (filters.kind ?? "") === kind && "page" }, text);
  const head = filters.alert ? h("h2", {}, "The deaths behind the alert")
    : h("nav", {}, tab("", "All"), tab("mitosis", "Divisions"), tab("death", "Deaths"));

  async function refresh() {
    if (!strips.isUntouched()) return; // new events must not push away the one being judged
    const { events, has_more } = await ask(`${api}/events?${query}`);
    strips.present(events, "No events yet. They are decided an hour or more after they happen.");
    show(older, has_more && h("a", { href: link("events", { ...filters, before: events.at(-1).seq }) }, "Earlier events"));
  }
  return { element: h("div", {}, head, keyHint(), strips.element, older), refresh, keys: strips.keys };
}
