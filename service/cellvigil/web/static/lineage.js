// A family tree: time runs to the right, and each line is a track.

import { svg } from "./dom.js";

const WIDTH = 400, MARGIN = 8, ROW = 14, END = { dead: "✗ dead", left: "left", lost: "lost" };

export function lineageTree(tracks, chosen, lastFrame, onPick) {
  const root = tracks[0], first = root.first ?? root.last ?? 0, parts = [];
  const x = (frame) => MARGIN + ((WIDTH - 70) * (frame - first)) / Math.max(1, lastFrame - first);
  let rows = 0;

  function draw(life) {
    const daughters = tracks.filter((other) => other.parent === life.track).map(draw);
    const y = daughters.length ? (daughters[0] + daughters.at(-1)) / 2 : ROW * ++rows;
    const start = life.first ?? first, end = x(daughters.length ? life.last + 1 : life.last ?? lastFrame);
    const d = `M${x(start)} ${y}H${end}` + (daughters.length ? `M${end} ${daughters[0]}V${daughters.at(-1)}` : "");
    parts.push(svg("path", { d, class: life.track === chosen && "chosen", onclick: () => onPick(start) },
      svg("title", {}, `Track ${life.track}, from frame ${start}`)));
    if (!daughters.length) parts.push(svg("text", { x: end + 4, y: y + 3 }, `${life.track} ${END[life.fate] ?? ""}`));
    return y;
  }
  draw(root);
  return svg("svg", { class: "lineage", viewBox: `0 0 ${WIDTH} ${ROW * (rows + 1)}` }, parts);
}
