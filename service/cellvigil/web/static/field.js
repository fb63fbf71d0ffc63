// A field's movie, its curves and the lineage of a cell.

import { charts } from "./charts.js";
import { ask, h, hours, latest, show } from "./dom.js";
import { lineageTree } from "./lineage.js";
import { viewer } from "./viewer.js";

const CLICKS = {
  "shows the lineage": null,
  "adds a missed cell": ["cell", true],
  "marks what is no cell": ["cell", false],
  "adds a missed division": ["mitosis", true],
  "adds a missed death": ["death", true],
};
const PLAY_MS = 150;

function nearest(things, [x, y], reach) {
  const distance = (thing) => Math.hypot(thing.x - x, thing.y - y);
  return things.filter((thing) => distance(thing) < reach).sort((a, b) => distance(a) - distance(b))[0];
}

function summary({ cells, area }) {
  const share = area && `${(100 * area.fraction).toFixed(1)}% ${area.kind === "wound" ? "open" : "myotubes"}`;
  const forecast = area?.closes_at_s && `closing by ${area.closure_um_per_h} µm/h, until about ${hours(area.closes_at_s)}`;
  return [area?.kind !== "myotube" && `${cells.length} cells`, share, forecast].filter(Boolean).join(" · ");
}

const closestIndex = (values, wanted) =>
  values.reduce((best, value, at) => (Math.abs(value - wanted) < Math.abs(values[best] - wanted) ? at : best), 0);

export function fieldPage({ api, link, query }) {
  const field = query.get("field"), address = `${api}/fields/${encodeURIComponent(field)}`;
  const title = h("h2"), caption = h("p", { class: "hint" }), tree = h("div");
  const slider = h("input", { type: "range", min: 0, max: 0, "aria-label": "Frame", oninput: () => go(+slider.value) });
  const mode = h("select", { onchange: () => mode.blur() }, Object.keys(CLICKS).map((text) => h("option", {}, text)));
  const play = h("button", { onclick: togglePlay, "aria-label": "Play" }, "▶");
  const movie = viewer(click), plots = charts(address, (time) => go(closestIndex(curves.time_s, time)));
  let curves, frame, at, timer, family = new Set();

  const draw = latest(async () => {
    const url = `${address}/frames/${curves.frame[at]}`;
    frame = await ask(url);
    movie.present(frame, `${url}.jpg`, family);
    const { report } = frame, gone = report.status === "analysed" && !frame.has_picture;
    caption.textContent = `Frame ${report.frame} · ${hours(report.time_s)} · ` +
      (report.reason ? `${report.status}: ${report.reason}` : summary(frame)) + (gone ? " · its picture is not kept" : "");
    plots.point(report.time_s);
  });

  function go(index) {
    if (!curves) return;
    slider.value = at = Math.max(0, Math.min(index, curves.frame.length - 1));
    return draw();
  }

  function togglePlay() {
    const next = () => {
      const ahead = curves.pictures.find((kept) => kept > curves.frame[at]);
      return ahead === undefined || !play.isConnected ? togglePlay() : go(curves.frame.indexOf(ahead));
    };
    if (!timer && at === curves.frame.length - 1) go(0);
    timer = timer ? clearInterval(timer) : setInterval(next, PLAY_MS);
    play.textContent = timer ? "❚❚" : "▶";
  }

  async function click(point) {
    const reach = Math.max(...frame.size) / 70, cell = nearest(frame.cells, point, 3 * reach), teaches = CLICKS[mode.value];
    if (teaches) {
      const [kind, answer] = teaches, earlier = nearest(frame.labels.filter((label) => label.kind === kind), point, reach);
      const [x, y] = !answer && cell ? [cell.x, cell.y] : point.map((value) => +value.toFixed(1));
      await ask(`${api}/labels`, earlier ? { ...earlier, answer: null } : { field, frame: frame.report.frame, x, y, kind, answer });
    } else {
      const { tracks } = cell ? await ask(`${address}/lineage/${cell.track}`) : { tracks: [] };
      family = new Set(cell ? [cell.track, ...tracks.map((life) => life.track)] : []);
      show(tree, cell && [h("h2", {}, `Lineage of track ${cell.track}`), tracks.length
        ? lineageTree(tracks, cell.track, curves.frame.at(-1), (number) => go(closestIndex(curves.frame, number)))
        : h("p", { class: "hint" }, "This track is not final yet.")]);
    }
    await draw();
  }

  async function refresh() {
    const isFirst = !curves, follows = isFirst ? !query.has("frame") : at === curves.frame.length - 1;
    curves = await ask(address);
    slider.max = curves.frame.length - 1;
    show(title, curves.label, " ", h("a", { href: link("events", { field }) }, "events"));
    await go(follows ? Infinity : isFirst ? closestIndex(curves.frame, +query.get("frame")) : at);
    if (isFirst && query.has("x")) movie.look([+query.get("x"), +query.get("y")], 4);
    await plots.present(curves);
    plots.point(curves.time_s[at]);
  }

  const keys = {
    ArrowLeft: () => go(at - 1), ArrowRight: () => go(at + 1), Home: () => go(0), End: () => go(Infinity), " ": togglePlay,
    "+": () => movie.look(undefined, 1.5), "-": () => movie.look(undefined, 1 / 1.5), o: () => movie.element.classList.toggle("bare"),
  };
  const button = (key, text, name) => h("button", { onclick: keys[key], "aria-label": name, title: `${name} (${key})` }, text);
  const legend = h("p", { class: "legend states" }, ["spread", "rounded", "dead"].map((state) => h("span", { class: state }, state)),
    h("b", {}, "◇ division"), h("b", {}, "✕ death"));
  const element = h("div", { class: "field" },
    h("div", {}, title, movie.element,
      h("p", { class: "controls" }, play, button("ArrowLeft", "‹", "Earlier"), slider, button("ArrowRight", "›", "Later"),
        button("-", "−", "Zoom out"), button("+", "+", "Zoom in"), button("o", "◯", "Outlines")),
      caption, legend, h("label", {}, "A click ", mode)),
    h("div", {}, tree, plots.element));
  return { element, refresh, keys };
}
