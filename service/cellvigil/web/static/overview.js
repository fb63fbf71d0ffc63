// The alerts and the health of a run.

import { ask, h, hours, show, table, words } from "./dom.js";

export const alertLine = (alert, link) => [
  h("b", {}, `${alert.state === "firing" ? "▲" : "✓"} ${words(alert.rule)} `), `${alert.message} `,
  alert.deaths != null && h("a", { href: link("events", { alert: alert.seq }) }, "See the deaths"),
];

export function alertsPage({ api, link }) {
  const element = h("div");
  let count;
  async function refresh() {
    const { alerts } = await ask(`${api}/alerts`);
    if (alerts.length === count) return;
    count = alerts.length;
    const rows = alerts.map((alert) => [
      hours(alert.time_s),
      h("span", { class: alert.is_firing && "alarm" }, alertLine(alert, link)),
      alert.picture && h("a", { href: `${api}/${alert.picture}` }, "Picture"),
    ]);
    show(element, count ? table(["When", "What", ""], rows) : h("p", { class: "empty" }, "No alert has fired."));
  }
  return { element, refresh };
}

function span(seconds) {
  if (seconds == null) return "none";
  return seconds < 10 ? `${seconds.toFixed(2)} s` : seconds < 120 ? `${seconds.toFixed(0)} s`
    : seconds < 7200 ? `${(seconds / 60).toFixed(0)} min` : hours(seconds);
}

export function healthPage({ api, link }) {
  const element = h("div"), gigabytes = (bytes) => `${(bytes / 1e9).toFixed(bytes < 1e10 ? 2 : 0)} GB`;
  async function refresh() {
    const health = await ask(`${api}/health`);
    const figures = {
      "Since the last frame": span(health.last_frame_age_s),
      "Median latency": span(health.latency_s?.median),
      "Longest latency": span(health.latency_s?.longest),
      "Frames analysed": health.frames.analysed ?? 0,
      "Frames rejected": health.frames.rejected ?? 0,
      "Frames skipped": health.frames.skipped ?? 0,
      "Disk left": gigabytes(health.free_bytes),
      "Pictures kept": gigabytes(health.picture_bytes),
    };
    const rows = health.unanalysed.map(({ field, frame, label, status, reason }) =>
      [h("a", { href: link("field", { field, frame }) }, label), frame, status, reason]);
    show(element,
      h("dl", {}, Object.entries(figures).map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value)))),
      rows.length > 0 && [h("h2", {}, "The latest frames that were not analysed"), table(["Field", "Frame", "Status", "Why"], rows)]);
  }
  return { element, refresh, ticks: true };
}
