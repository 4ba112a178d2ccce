// Fetches a page again and swaps one part of it, so that the rest keeps its place.
async function fetchPart(url, id) {
  const answer = await fetch(withoutCredentials(url));
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  return answer.ok ? page.getElementById(id) : null;
}

// fetch refuses an address with a password, which is how a token can be put in a link.
function withoutCredentials(url) {
  return Object.assign(new URL(url, location.href), { username: "", password: "" });
}

const REFRESH_MS = 4000;
const liveSwitch = document.getElementById("live-switch");

async function refresh() {
  const began = performance.now();
  const parts = [...document.querySelectorAll("[data-live]")];
  if (!parts.length) return;
  if (!document.hidden && liveSwitch?.checked !== false) {
    const asked = location.href; // another span may be chosen meanwhile
    const fresh = await fetchPart(asked, "content").catch(() => null);
    document.getElementById("stale").hidden = Boolean(fresh);
    for (const part of fresh && asked === location.href ? parts : []) replaceQuietly(part, fresh.ownerDocument.getElementById(part.id));
  }
  // A slow search asks seldom, so that an open tab never keeps the server busy.
  setTimeout(refresh, Math.max(REFRESH_MS, 10 * (performance.now() - began)));
}

function replaceQuietly(part, fresh) {
  if (part.querySelector("details[open]")) return;
  const selection = getSelection();
  if (!fresh || fresh.isEqualNode(part) || (!selection.isCollapsed && part.contains(selection.anchorNode))) return;
  const focused = part.contains(document.activeElement) ? document.activeElement.getAttribute("href") : undefined;
  const same = [...fresh.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused);
  if (focused !== undefined && !same) return;
  part.replaceWith(fresh);
  same?.focus({ preventScroll: true });
}

setTimeout(refresh, REFRESH_MS / 2);

// A span opens beside the waterfall. Its link is an ordinary address, so it can be shared.
let wantedSpan;
addEventListener("click", async (event) => {
  const row = event.target.closest("a.row");
  if (!row || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  wantedSpan = row;
  const fresh = await fetchPart(row.href, "span").catch(() => null);
  if (wantedSpan !== row) return;
  if (!fresh) return location.assign(row.href);
  document.getElementById("span").replaceWith(fresh);
  document.querySelector("a.row[aria-current]")?.removeAttribute("aria-current");
  row.setAttribute("aria-current", "true");
  history.replaceState(null, "", row.href);
  if (getComputedStyle(fresh).position !== "sticky") fresh.scrollIntoView();
});

// A link to a span shows it, however far down the waterfall it is. Back keeps its own place.
addEventListener("load", () => {
  const row = new URLSearchParams(location.search).has("span") && document.querySelector("a.row[aria-current]");
  if (!row || performance.getEntriesByType("navigation")[0]?.type === "back_forward") return;
  const panel = document.getElementById("span");
  if (getComputedStyle(panel).position !== "sticky") panel.scrollIntoView();
  else if (row.getBoundingClientRect().bottom > innerHeight) row.scrollIntoView({ block: "center" });
});
