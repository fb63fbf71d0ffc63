// The server draws the curves. This adds the alerts, the marks and the cursor, and makes them a way through time.

import { ask, h, show, svg, words } from "./dom.js";

export function charts(address, onSeek) {
  const element = h("div", { class: "charts" });
  let cursors = [];

  function decorate(drawing, curves) {
    const span = drawing.querySelector(".serie-0 path"), plot = span.closest(".plot"), box = span.getBBox();
    const [first, last] = [curves.time_s[0], curves.time_s.at(-1)];
    const place = (line, time) => line.setAttribute("transform", `translate(${box.x + (box.width * (time - first)) / (last - first || 1)})`);
    function rule(kind, time, text, title = text) {
      const line = svg("g", { class: kind }, svg("title", {}, title), svg("path", { d: `M0 0V${box.y}` }),
        svg("text", { x: time - first > (last - first) / 2 ? -4 : 4, y: kind === "mark" ? 20 : 8, "text-anchor": time - first > (last - first) / 2 ? "end" : "start" }, text));
      place(plot.appendChild(line), time);
      return line;
    }
    curves.marks.forEach((mark) => rule("mark", mark.time_s, mark.text.slice(0, 24), mark.text));
    curves.alerts.forEach((alert, at) => rule("alert", alert.time_s, at ? "" : `▲ ${words(alert.rule)}`, alert.message));
    drawing.addEventListener("click", (event) => {
      const { left, width } = span.getBoundingClientRect();
      onSeek(first + ((last - first) * (event.clientX - left)) / width);
    });
    const cursor = rule("cursor", first, "");
    return (time) => place(cursor, time);
  }

  async function present(curves) {
    const names = Object.keys(curves.charts), width = element.clientWidth;
    const texts = await Promise.all(names.map((name) => ask(`${address}/${name}.svg?width=${width}`)));
    const drawings = texts.map((text) => new DOMParser().parseFromString(text, "image/svg+xml").documentElement);
    show(element, names.map((name, at) => [
      h("p", { class: "legend" }, curves.charts[name].map((series, n) => h("span", { class: `series-${n + 1}` }, words(series)))),
      drawings[at],
    ]));
    cursors = element.isConnected ? drawings.map((drawing) => decorate(drawing, curves)) : [];
  }
  return { element, present, point: (time) => cursors.forEach((move) => move(time)) };
}
