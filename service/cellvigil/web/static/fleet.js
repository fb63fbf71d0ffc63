// A row for each daemon of a facility, those that need attention first.

import { ask, complain, h, hours, latest, show, table } from "./dom.js";

const POLL_MS = 3000, MOST_ALERTS = 3;
const COLUMNS = ["Microscope", "State", "Newest run", "Fields", "Last frame", "Waiting", "Disk left", "Alerts"];
const alertsOf = (daemon) => Object.values(daemon.runs?.[0]?.firing ?? {});
const needsAttention = (daemon) => Boolean(daemon.trouble || alertsOf(daemon).length);
const alarm = (text) => h("div", { class: "alarm" }, `▲ ${text}`);

function row(daemon) {
  const name = h("a", { href: daemon.url, rel: "noreferrer" }, daemon.name);
  if (daemon.trouble) return [name, alarm(daemon.trouble), ...COLUMNS.slice(2).map(() => "")];
  const [run] = daemon.runs, alerts = alertsOf(daemon);
  return [
    [name, daemon.instrument !== daemon.name && h("small", {}, ` ${daemon.instrument}`)],
    ["started", "resumed"].includes(run?.state) ? "running" : "idle",
    run && `${run.run} · ${hours(run.time_s)}`,
    run && Object.keys(run.live).length,
    daemon.last_frame_age_s != null && `${(daemon.last_frame_age_s / 60).toFixed(0)} min ago`,
    daemon.waiting,
    daemon.free_bytes != null && `${(daemon.free_bytes / 1e9).toFixed(0)} GB`,
    [alerts.slice(0, MOST_ALERTS).map(alarm), alerts.length > MOST_ALERTS && `${alerts.length - MOST_ALERTS} more`],
  ];
}

const update = latest(async () => {
  const reply = await ask("api/fleet").catch(() => null);
  complain(reply ? "" : "The fleet page does not answer. What is shown may be out of date.");
  if (!reply) return;
  const daemons = reply.daemons.sort((a, b) => needsAttention(b) - needsAttention(a));
  show(document.querySelector("main"), table(COLUMNS, daemons.map(row)));
  document.querySelector("#state").textContent =
    `Needing attention: ${daemons.filter(needsAttention).length} of ${daemons.length}`;
});

setInterval(() => document.hidden || update(), POLL_MS);
update();
