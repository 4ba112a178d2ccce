// A link to a rule, a case or a step opens it and what holds it, and takes the keyboard there.
function reveal(hash) {
  const target = (listed?.find ?? ((id) => document.getElementById(id)))(hash.slice(1));
  if (!target) return;
  for (let node = target; node; node = node.parentElement) {
    if (node instanceof HTMLDetailsElement) node.open = true;
  }
  target.scrollIntoView();
  target.closest("details")?.querySelector("summary").focus({ preventScroll: true });
}

addEventListener("hashchange", () => reveal(location.hash));
addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (link?.hash === location.hash) setTimeout(reveal, 0, link.hash); // no hashchange follows
});
reveal(location.hash);
