// Draws one case of case_list.py: its results beside the baseline's, and its runs.
const RUNS_A_PAGE = 20;
const FINDINGS_A_PAGE = 10;

// `match` is a case with those of its runs and findings that a search kept.
function caseView(match, data, waterfalls) {
  const { entry, runs } = match;
  const finding = runs.find((each) => each.findings.length)?.findings[0];
  const summary = [
    badge(entry.verdict),
    element("span.title", element("strong", element("bdi", entry.name)), tags(entry)),
    element("span.note", count(entry.runs.length, "run")),
    element("span.gist", finding ? findingText(finding, data) : entry.verdict !== "pass" && entry.notes[0]),
  ];
  const node = lazyDetails("details.case", summary, () => {
    const list = paged(element("div.card"), runs, RUNS_A_PAGE, (run) => runView(run, data, waterfalls));
    if (runs[0]?.findings.length) list.firstChild.show();
    const some = runs.length < entry.runs.length ? `${number(runs.length)} matching of ` : "";
    const body = element(
      "div.body",
      entry.notes.map((note) => element("p", note)),
      entry.rules.length + entry.figures.length > 0 && besideBaseline(entry, data),
      runs.length > 0 && [element("h3", some + count(entry.runs.length, "run")), list],
    );
    return [body];
  });
  node.firstChild.id = `case-${entry.number}`;
  return node;
}

const tags = (owner) => owner.tags.flatMap((each) => [" ", tag(each)]);
const ruleName = (rule, data) => element("bdi", data.rules[rule - 1]);
const findingText = (finding, data) => [ruleName(finding.rule, data), ": ", finding.message];

// The rule's own entry says what no single run does, such as that a name is misspelt.
function ruleLink(rule, data) {
  const name = ruleName(rule, data);
  return document.getElementById(`rule-${rule}`) ? withProperties(element("a", name), { href: `#rule-${rule}` }) : name;
}

function besideBaseline(entry, data) {
  const heading = (scope) => (text) => withProperties(element("th", text), { scope });
  const sides = (pair) => (entry.is_paired ? pair : pair.slice(1));
  const row = (title, pair) => element("tr", heading("row")(title), sides(pair).map((side) => element("td", side)));
  const outcome = ({ verdict, text }) => element(`span.outcome.${verdict}`, verdict && `${SIGNS[verdict]} `, text);
  const ruleRow = (each) =>
    row(ruleLink(each.rule, data), [outcome(each.before), [outcome(each.now), ...tags(each)]]);

  const isQuiet = (each) => each.verdict === "pass" && !each.tags.length;
  const quiet = entry.rules.filter(isQuiet);
  const folded = quiet.length > 2 ? quiet : [];
  const body = element(
    "tbody",
    [...entry.rules.filter((each) => !isQuiet(each)), ...(folded.length ? [] : quiet)].map(ruleRow),
    folded.length > 0 && foldedRows(`Show ${count(folded.length, "rule")} that held`, () => folded.map(ruleRow), sides([1, 1]).length + 1),
    entry.figures.map((each) =>
      row(`${each.title} a run`, [each.before, [each.now, each.change && element("span.note", ` ${each.change}`)]])),
    entry.paths.length > 0 && row("Tool sequence", entry.paths.map((own, n) => own.map((path) => pathView(path, n ? "ins" : "del")))),
    entry.answers.length > 0 && row("Answer", entry.answers.map(answerView)),
  );
  const titles = ["", ...sides(["Baseline", "Now"])];
  return element("table.beside", element("thead", element("tr", titles.map(heading("col")))), body);
}

function foldedRows(title, rows, colSpan) {
  const button = element("button.more", title);
  const node = element("tr", withProperties(element("td", button), { colSpan }));
  button.addEventListener("click", () => {
    const shown = rows();
    node.replaceWith(...shown);
    withProperties(shown[0], { tabIndex: -1 }).focus();
  });
  return node;
}

// `change` is the element for a call that the other side lacks.
function pathView({ calls, note }, change) {
  const chips = calls.map(({ tool, times, differs }, n) => [
    n > 0 && " → ",
    element(differs ? `${change}.${change}.chip` : "span.chip", element("bdi", tool), times > 1 && ` ×${times}`),
  ]);
  return element("div.path", chips.flat(), note && element("span.note", ` ${note}`));
}

const answerView = ({ text, note }) => [text && element("pre", text), element("p.note", note)];

function runView({ run, findings }, data, waterfalls) {
  const [first] = findings;
  const summary = [
    first && withProperties(element(`i.${first.verdict}`, SIGNS[first.verdict]), { role: "img", ariaLabel: first.verdict }),
    element("code", run.id.slice(0, data.id_digits)),
    element("span.gist", first ? findingText(first, data) : run.findings.length ? "No finding that matches" : "No finding"),
    element("span.note", run.figures),
  ];
  return lazyDetails("details.case-run", summary, () => {
    const marks = paged(element("div.marks"), findings, FINDINGS_A_PAGE, (each) => findingView(each, data));
    const hidden = run.findings.length - findings.length;
    const body = element(
      "div.body",
      first ? marks : run.command && command(run.command, data),
      hidden > 0 && element("p.note", `And ${count(hidden, "finding")} that the search leaves out.`),
    );
    return [body, ...(waterfalls.get(run.anchor) ?? [])];
  });
}

const command = (text, data) => element("code.command", text + data.store_flag);

function findingView(finding, data) {
  const link = finding.anchor && withProperties(element("a", "Go to the step"), { href: `#${finding.anchor}` });
  return element(
    `p.mark.${finding.verdict}`,
    element("b", `${SIGNS[finding.verdict]} `, ruleName(finding.rule, data)),
    element("span", finding.message),
    (finding.place || link) && element("span.note", finding.place, finding.place && link && " · ", link),
    !link && command(finding.command, data),
  );
}

