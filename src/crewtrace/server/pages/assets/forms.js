// Filters. Empty ones stay out of the address, and a choice made with the mouse applies at once.
let isPointing = false;
addEventListener("pointerdown", () => (isPointing = true));
addEventListener("keydown", () => (isPointing = false));

for (const form of document.querySelectorAll("form:not([data-post])")) {
  form.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
  });
  form.addEventListener("change", ({ target }) => {
    if (isPointing && target.matches(".bar select")) form.requestSubmit();
  });
}

// A browser brings back what was typed, which after Back is the next page's filters.
addEventListener("pageshow", () => document.querySelector(".finder")?.reset());

for (const button of document.querySelectorAll("[aria-controls]")) {
  button.addEventListener("click", () => {
    const panel = document.getElementById(button.getAttribute("aria-controls"));
    panel.hidden = !panel.hidden;
    button.setAttribute("aria-expanded", !panel.hidden);
  });
}

for (const button of document.querySelectorAll("[data-copy]")) {
  button.addEventListener("click", async () => {
    const source = document.getElementById(button.dataset.copy);
    getSelection().selectAllChildren(source); // there is no clipboard over plain HTTP
    await navigator.clipboard?.writeText(source.textContent).then(() => (button.textContent = "Copied"), () => {});
  });
}

// Writes go as JSON, which a page of another site cannot send without asking first.
for (const form of document.querySelectorAll("form[data-post]")) {
  const scorer = form.elements.scorer;
  if (scorer) scorer.value = localStorage.getItem("crewtrace.scorer") ?? "";
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const fields = Object.fromEntries(new FormData(form));
    if (event.submitter?.value) fields.value = event.submitter.value;
    if (scorer) localStorage.setItem("crewtrace.scorer", scorer.value);
    const status = form.querySelector("[role=status]");
    status.textContent = "Saving…";
    try {
      const answer = await fetch(withoutCredentials(form.dataset.post), {
        method: "POST",
        headers: { "content-type": "application/json" },
        body: JSON.stringify(fields),
      });
      if (!answer.ok) return void (status.textContent = `Not saved: ${(await answer.json()).message}`);
    } catch {
      return void (status.textContent = "Not saved: the server did not answer.");
    }
    if (!form.dataset.next) return location.reload();
    const next = new URL(form.dataset.next, location.href);
    next.searchParams.set("name", fields.name);
    location.assign(next);
  });
}
