// Searches and filters the cases. Only a page of them is ever in the document.
const CASES_A_PAGE = 50;

function caseList(section, data) {
  const form = section.querySelector("form");
  const { words, rule: ruleChoice, kind: kindChoice } = form.elements;
  const cases = data.cases.map((entry, n) => ({ ...entry, number: n + 1 }));
  const waterfalls = takeWaterfalls(section.querySelector(".drawn"));

  const folded = new Map();
  function fold(text) {
    if (!folded.has(text)) folded.set(text, text.normalize("NFKC").toLowerCase().replace(/\p{Cf}/gu, ""));
    return folded.get(text);
  }
  const notIn = (terms, ...texts) => terms.filter((term) => !texts.some((text) => fold(text).includes(term)));

  // A finding matches when each term is in it, its run's id or its case's name.
  function match(entry, terms, rule) {
    const left = notIn(terms, entry.name);
    const runs = [];
    for (const run of entry.runs) {
      const rest = left.length ? notIn(left, run.id) : left;
      const findings = run.findings.filter((each) =>
        (!rule || each.rule === rule) && !notIn(rest, data.rules[each.rule - 1], each.message, each.place).length);
      if (findings.length || !rest.length) runs.push({ run, findings });
    }
    if (!runs.length && left.length) {
      return notIn(left, ...entry.notes, ...entry.tags.map((each) => each.text)).length ? null : match(entry, [], rule);
    }
    const telling = runs.filter((each) => each.findings.length);
    return { entry, runs: rule && telling.length ? telling : runs };
  }

  function kindsOf(entry, rule) {
    const own = rule ? entry.rules.find((each) => each.rule === rule) : entry;
    const tags = rule ? own?.tags : entry.rules.flatMap((each) => each.tags);
    return own ? ["", own.verdict, ...tags.map((each) => each.kind)] : [];
  }

  // `wanted` goes first, whatever page it would be on.
  function update(wanted) {
    const rule = Number(ruleChoice.value);
    const terms = fold(words.value).split(/\s+/).filter(Boolean);
    const tally = new Map();
    let matches = [];
    for (const entry of cases) {
      const kinds = new Set(kindsOf(entry, rule));
      const found = kinds.size && match(entry, terms, rule);
      if (!found) continue;
      for (const kind of kinds) tally.set(kind, (tally.get(kind) ?? 0) + 1);
      if (kinds.has(kindChoice.value)) matches.push(found);
    }
    for (const choice of kindChoice) {
      choice.nextElementSibling.textContent = number(tally.get(choice.value) ?? 0);
      choice.parentElement.hidden = Boolean(choice.value) && !choice.checked && !tally.has(choice.value);
    }
    section.querySelector(".found").textContent = describe(matches);
    if (wanted) {
      const found = matches.find((each) => each.entry === wanted.entry);
      found.runs = withFirst(found.runs, found.runs.find(wanted.isRun));
      if (matches.indexOf(found) >= CASES_A_PAGE) matches = withFirst(matches, found);
    }
    const list = paged(element("div.card"), matches, CASES_A_PAGE, (each) => caseView(each, data, waterfalls));
    section.querySelector(".case-list").replaceChildren(list);
    if (matches.length === 1) list.firstChild.show();
    return list;
  }

  function describe(matches) {
    if (!matches.length) return "No case matches.";
    const runs = matches.flatMap((each) => each.runs);
    const violations = runs.reduce((sum, run) => sum + run.findings.filter((each) => each.verdict === "fail").length, 0);
    const some = matches.length < cases.length ? `${number(matches.length)} of ` : "";
    return `${some}${count(cases.length, "case")}, with ${count(runs.length, "run")} and ${count(violations, "violation")}.`;
  }

  function open(entry, isRun) {
    form.reset();
    update({ entry, isRun });
    const summary = document.getElementById(`case-${entry.number}`);
    summary.parentElement.show();
    return summary;
  }

  // Draws what a link leads to, and returns it: cases-KIND-RULE, case-N, case-N-RULE or run-N-STEP.
  function find(id) {
    const [what, first, second] = id.split("-");
    if (what === "cases" && first) {
      form.reset();
      [kindChoice.value, ruleChoice.value] = [first, second];
      update();
      words.focus({ preventScroll: true });
      return section;
    }
    if (what === "case" && cases[first - 1]) {
      return open(cases[first - 1], ({ findings }) => findings.some((each) => each.rule === Number(second)));
    }
    const isRun = (run) => run.anchor === `run-${first}`;
    const entry = what === "run" && !document.getElementById(id) && cases.find((each) => each.runs.some(isRun));
    if (entry) open(entry, ({ run }) => isRun(run));
    return document.getElementById(id);
  }

  form.addEventListener("input", () => update());
  form.addEventListener("submit", (event) => event.preventDefault());
  form.hidden = false;
  const worst = update().firstChild;
  if (cases[0].runs[0]?.findings.length) worst.show();
  return { find };
}

// Takes the waterfalls out of the page, by id, without the summary and marks that a run has itself.
function takeWaterfalls(holder) {
  holder.remove();
  holder.querySelectorAll(".run > summary, .marks").forEach((each) => each.remove());
  return new Map([...holder.querySelectorAll(".run")].map((run) => [run.id, [...run.children]]));
}

const caseData = document.getElementById("case-data");
const listed = caseData && caseList(document.getElementById("cases"), unpack(JSON.parse(caseData.textContent)));

