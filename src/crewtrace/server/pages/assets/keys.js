// An element's data-key presses or focuses it. Where none claims j or k, they walk the rows.
addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches("input:not([type=checkbox]), select, textarea")) return void (key === "Escape" && target.blur());
  const keyed = [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key);
  const arrows = target.closest(".series") && { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (keyed?.matches("input, textarea")) keyed.focus();
  else if (keyed) event.repeat || keyed.click();
  else if (arrows) step(target.closest(".series").querySelectorAll("a"), arrows);
  else if (key === "j" || key === "k") step(document.querySelectorAll("[data-row]"), key === "j" ? 1 : -1);
  else return;
  event.preventDefault();
});

function step(links, by) {
  const all = [...links];
  const from = all.includes(document.activeElement) ? document.activeElement : all.find((each) => each.ariaCurrent);
  const next = all[from ? all.indexOf(from) + by : 0];
  next?.focus();
  if (next?.matches("a.row")) next.click();
}

// A click anywhere in a table's row follows its main link.
addEventListener("click", ({ target }) => {
  if (target.closest("a, input, label") || !getSelection().isCollapsed) return;
  target.closest("tr")?.querySelector("[data-row]")?.click();
});

// A chart says the figures of the column that is pointed at or focused.
for (const chart of document.querySelectorAll(".series")) {
  const readout = chart.parentElement.querySelector(".readout");
  const say = ({ target }) => (readout.textContent = target.closest("a")?.getAttribute("aria-label") ?? "");
  for (const type of ["pointerover", "focusin", "pointerleave"]) chart.parentElement.addEventListener(type, say);
}
