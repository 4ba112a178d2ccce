// Builds elements. Strings become text nodes and are never parsed, so users' text stays text.
const SIGNS = { pass: "✓", fail: "✕", undecided: "?", warn: "!", untriggered: "–", skipped: "–" };

function element(selector, ...children) {
  const [name, ...classes] = selector.split(".");
  const node = document.createElement(name);
  node.className = classes.join(" ");
  node.append(...children.flat(2).filter(Boolean));
  return node;
}

const withProperties = Object.assign;
const number = (n) => n.toLocaleString("en");
const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
const tag = (each) => element(`span.tag.${each.kind}`, each.text);
const badge = (verdict) =>
  element(`span.badge.${verdict}`, withProperties(element("span", SIGNS[verdict]), { ariaHidden: true }), ` ${verdict}`);

// Gives a <details> whose body is built when it first opens. `show` does that at once.
function lazyDetails(selector, summary, body) {
  const node = element(selector, element("summary", summary));
  node.show = () => {
    if (node.children.length === 1) node.append(...body());
    node.open = true;
  };
  node.addEventListener("toggle", () => node.open && node.show());
  return node;
}

// Fills `parent` with the first `step` items, and a button for the next.
function paged(parent, items, step, render) {
  const button = element("button.more");
  let shown = 0;
  function showMore() {
    const nodes = items.slice(shown, (shown += step)).map(render);
    button.before(...nodes);
    const left = items.length - shown;
    button.textContent = `Show ${number(Math.min(left, step))} more of ${number(left)}`;
    if (left <= 0) button.remove();
    return nodes[0];
  }
  button.addEventListener("click", () => {
    const first = showMore();
    (first.querySelector("summary") ?? withProperties(first, { tabIndex: -1 })).focus();
  });
  parent.append(button);
  showMore();
  return parent;
}

const withFirst = (items, first) => (first ? [first, ...items.filter((each) => each !== first)] : items);

