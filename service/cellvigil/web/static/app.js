// Chooses the page from the address, and refreshes it whenever the run has new messages.

import { ask, complain, h, hours, latest, show } from "./dom.js";
import { alertLine, alertsPage, healthPage } from "./overview.js";
import { eventsPage } from "./events.js";
import { fieldPage } from "./field.js";
import { platePage } from "./plate.js";
import { teachPage } from "./teach.js";

const PAGES = { plate: platePage, events: eventsPage, alerts: alertsPage, teach: teachPage, health: healthPage };
const STATES = { started: "running", resumed: "running", stopped: "stopped", finished: "finished" };
const POLL_MS = 1500, MOST_BANNERS = 3, SILENT = "cellvigil does not answer. What is shown may be out of date.";
const find = (selector) => document.querySelector(selector);
let page, shown = {};

function open(run, name, query) {
  const pinned = query.has("run") ? { run: run.run } : {};
  const context = {
    query,
    api: `api/runs/${encodeURIComponent(run.run)}`,
    link: (to, more = {}) => `#${to}?${new URLSearchParams({ ...pinned, ...more })}`,
  };
  page = { ...({ ...PAGES, field: fieldPage }[name] ?? platePage)(context), context };
  show(find("nav"), Object.keys(PAGES).map((to) =>
    h("a", { href: context.link(to), "aria-current": to === name && "page" }, to)));
  show(find("main"), page.element);
}

async function showFiring(run) {
  const count = Object.keys(run.firing).length, { api, link } = page.context;
  const firing = count ? (await ask(`${api}/alerts`)).alerts.filter((alert) => alert.is_firing) : [];
  firing.sort((a, b) => (b.deaths ?? -1) - (a.deaths ?? -1));
  show(find("#firing"), firing.slice(0, MOST_BANNERS).map((alert) => h("p", {}, alertLine(alert, link))),
    count > MOST_BANNERS && h("p", {}, h("a", { href: link("alerts") }, `${count - MOST_BANNERS} more alerts`)));
  document.title = count ? `(${count}) cellvigil` : "cellvigil";
}

const update = latest(async () => {
  const [name, search] = location.hash.slice(1).split("?"), query = new URLSearchParams(search);
  const runs = await ask("api/runs").then((reply) => reply.runs, () => complain(SILENT));
  if (!runs) return;
  if (find("#trouble").textContent === SILENT) complain("");
  const run = runs.find((one) => one.run === query.get("run")) ?? runs[0];
  if (!run) return void show(find("main"), h("p", { class: "empty" }, "Waiting for the first frame."));
  const now = { address: run.run + location.hash, seq: run.seq, runs: runs.length };
  now.firing = JSON.stringify([now.address, run.firing]);
  const before = shown;
  shown = now;
  if (now.address !== before.address) open(run, name || "plate", query);
  if (now.address !== before.address || now.runs !== before.runs) {
    show(find("#runs"), runs.map((one) => h("option", { value: one.run, selected: one === run }, one.name)));
    find("#runs").hidden = runs.length < 2;
  }
  find("#state").textContent = `${run.name} · ${STATES[run.state]} · frame ${run.frame} · ${hours(run.time_s)}`;
  if (now.firing !== before.firing) await showFiring(run);
  if (now.address !== before.address || now.seq !== before.seq || page.ticks) await page.refresh();
});

addEventListener("hashchange", () => (complain(""), update()));
addEventListener("unhandledrejection", (event) => complain(event.reason.message));
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.tagName === "SELECT") return;
  const action = page?.keys?.[event.key];
  if (action) event.preventDefault(), action();
});
find("#runs").addEventListener("change", (event) => {
  location.hash = `#plate?${new URLSearchParams({ run: event.target.value })}`;
});
setInterval(() => document.hidden || update(), POLL_MS);
update();
