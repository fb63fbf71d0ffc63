// One frame with its outlines, trails and marks. It zooms and pans, and reports clicks in pixels as acquired.

import { show, svg } from "./dom.js";

const MOST_ZOOM = 16, DRAG_PX = 4;
const SYMBOLS = { mitosis: "M0-9L9 0L0 9L-9 0Z", death: "M-7-7L7 7M-7 7L7-7" };
const line = (points) => (points.length ? `M${points.join("L")}` : "");

export function viewer(onClick) {
  const image = svg("image", { x: -0.5, y: -0.5, preserveAspectRatio: "none" }), drawing = svg("g");
  const element = svg("svg", { class: "viewer" }, image, drawing);
  let size = [1, 1], centre, zoom = 1, drag;

  function look(to = centre, factor = 1) {
    zoom = Math.min(Math.max(zoom * factor, 1), MOST_ZOOM);
    centre = size.map((side, axis) => Math.min(Math.max(to[axis], side / zoom / 2), side - side / zoom / 2));
    element.setAttribute("viewBox", [...centre.map((at, axis) => at - size[axis] / zoom / 2), ...size.map((side) => side / zoom)]);
    element.classList.toggle("zoomed", zoom > 1);
  }

  function pointOf(event) {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(element.getScreenCTM().inverse());
    return [x, y];
  }

  element.addEventListener("wheel", (event) => {
    event.preventDefault();
    const point = pointOf(event), factor = event.deltaY < 0 ? 1.25 : 0.8;
    if (factor < 1 || zoom < MOST_ZOOM) look(centre.map((at, axis) => point[axis] + (at - point[axis]) / factor), factor);
  });
  element.addEventListener("pointerdown", (event) => (drag = { point: pointOf(event), x: event.clientX, y: event.clientY }));
  element.addEventListener("pointermove", (event) => {
    if (!drag || !event.buttons) return;
    drag.moved ||= Math.hypot(event.clientX - drag.x, event.clientY - drag.y) > DRAG_PX;
    if (drag.moved) look(centre.map((at, axis) => at + drag.point[axis] - pointOf(event)[axis]));
  });
  element.addEventListener("click", (event) => drag?.moved || onClick(pointOf(event)));

  function present(frame, source, family) {
    size = frame.size ?? size;
    look(centre ?? size.map((side) => side / 2));
    image.setAttribute("width", size[0]);
    image.setAttribute("height", size[1]);
    if (frame.has_picture) image.setAttribute("href", source);
    else image.removeAttribute("href");
    // One path for each state: thousands of elements would make the slider lag.
    const outlines = (cells) => cells.map(({ outline, x, y }) => (outline.length ? `${line(outline)}Z` : `M${x} ${y}h1`)).join("");
    const place = ({ x, y }) => `translate(${x} ${y}) scale(${Math.max(...size) / 700})`;
    show(drawing,
      svg("path", { class: "area", d: (frame.area?.outlines ?? []).map((outline) => `${line(outline)}Z`).join("") }),
      svg("path", { class: "trail", d: frame.cells.map((cell) => line(cell.trail)).join("") }),
      ["spread", "rounded", "dead"].map((state) => svg("path", { class: state, d: outlines(frame.cells.filter((cell) => cell.state === state)) })),
      svg("path", { class: "family", d: outlines(frame.cells.filter((cell) => family.has(cell.track))) }),
      frame.events.map((event) => svg("path", { class: `event ${event.kind}`, d: SYMBOLS[event.kind], transform: place(event) })),
      frame.labels.map((label) => svg("g", { class: "label", transform: place(label) },
        svg("circle", { r: 8 }), svg("path", { d: label.answer ? "M-4 0H4M0-4V4" : "M-4 0H4" }))));
  }
  return { element, present, look };
}
