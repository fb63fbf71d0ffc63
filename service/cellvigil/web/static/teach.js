// The least certain cases, and retraining on the answers.

import { ask, h, show, table } from "./dom.js";
import { gallery, keyHint } from "./events.js";

const NAMES = { cell: "Cells", mitosis: "Divisions", death: "Deaths" };
const score = ({ right, errors }) => `${errors} wrong, ${right} right`;

function outcome(lesson) {
  const rows = Object.entries(lesson.trials).map(([kind, { before, after }]) =>
    [NAMES[kind], score(before), score(after) + (lesson.left_out.includes(kind) ? ": left out" : "")]);
  return [
    table(["Labels kept back", "Before", "After"], rows),
    h("p", {}, lesson.is_no_worse ? `Model ${lesson.model} is no worse, and was swapped in.` : "The new model is worse, so the old one stays."),
  ];
}

export function teachPage(context) {
  const { api } = context, panel = h("section", { class: "panel" }), strips = gallery(context, refresh);
  let last;

  function present(state) {
    if (last === (last = JSON.stringify(state))) return;
    const act = (path) => async () => present(await ask(`${api}/${path}`, {}));
    show(panel,
      h("p", {}, h("b", {}, `${state.labels} labels. `), `Model ${state.models.at(-1)} is in use. `,
        h("a", { href: `${api}/labels.csv`, download: "labels.csv" }, "Export the labels")),
      h("p", {}, h("button", { class: "main", disabled: state.running || !state.labels, onclick: act("training") },
        state.running ? "Retraining…" : "Retrain"),
        state.models.length > 1 && h("button", { onclick: act("training/undo") }, "Undo the swap")),
      state.error ? h("p", { class: "alarm" }, state.error) : !state.running && state.lesson && outcome(state.lesson));
  }

  async function refresh() {
    present(await ask(`${api}/training`));
    if (strips.isDone()) strips.present((await ask(`${api}/questions`)).events, "There is nothing to ask about yet.");
  }
  const hint = h("p", { class: "hint" }, "To add what was missed, or to correct cells, open a field and choose what a click does.");
  const element = h("div", {}, panel, h("h2", {}, "The least certain cases"), keyHint(), strips.element, hint);
  return { element, refresh, keys: strips.keys, ticks: true };
}
