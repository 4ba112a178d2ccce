// A link to a rule or a step opens it and what holds it, and takes the keyboard there.
function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (!target) return;
  for (let node = target; node; node = node.parentElement) {
    if (node instanceof HTMLDetailsElement) node.open = true;
  }
  target.scrollIntoView();
  target.closest("details")?.querySelector("summary").focus({ preventScroll: true });
}

addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (link) setTimeout(reveal, 0, link.hash);
});
reveal(location.hash);
