// Users' text enters the page through textContent alone.

const NUMBER_KEYS = 9;
const SHARES_SHOWN = 6;
const LONG_TEXT = 400; // characters, from which the type is smaller
const POLL_MS = { learning: 300, idle: 2000 };

const find = (selector) => document.querySelector(selector);
const search = find("#search");

let state = null; // the server's last word
let card = null; // the row on show
let tags = new Set(); // those ticked so far, where a row takes several labels
let choices = [];
let cursor = -1; // the choice that Enter takes
let saving = false;
let requests = 0;
let timer = null;
// These outlive a reload, and belong to this tab alone.
const tab = { domain: null, purpose: null, history: [], ...JSON.parse(sessionStorage.afield ?? "{}") };

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** A long name may wrap after an underscore. */
const named = (name) => element("bdi", {}, ...name.split(/(?<=_)/).flatMap((part) => [part, element("wbr")]));

function percent(share) {
  if (share > 0 && share < 0.005) return "<1%";
  return share < 1 && share >= 0.995 ? ">99%" : `${Math.round(100 * share)}%`;
}

const span = ({ low, high }, digits = 0) => `${(100 * low).toFixed(digits)}% to ${(100 * high).toFixed(digits)}%`;
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const domainName = (name) => name || "unnamed";

// The server

async function call(path, body) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error("afield label is not running. Start it again: every earlier answer is saved.");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(typeof detail === "string" ? detail : "That failed. The terminal says why.");
}

async function ask(path, body = {}) {
  const mine = ++requests;
  const answer = await (await call(path, { domain: tab.domain, purpose: tab.purpose, ...body })).json();
  if (mine === requests) state = answer; // a slow poll must not bring back an answered row
  if (tab.table !== answer.table) Object.assign(tab, { table: answer.table, history: [] });
  sessionStorage.afield = JSON.stringify(tab);
}

function complain(message, source) {
  const problem = find("#problem");
  if (!message && source === "poll" && problem.dataset.source !== source) return;
  Object.assign(problem, { textContent: message ?? "", hidden: !message }).dataset.source = source;
}

/** New figures never replace the row on show, unless `anew` asks for it. */
async function refresh(anew = false) {
  if (saving) return;
  try {
    await ask("state");
    complain(state.problem, "poll");
    if (!saving && (anew || !card)) show(state.cards[0]);
    drawFigures();
  } catch (error) {
    complain(error.message, "poll");
  }
}

async function poll() {
  if (!document.hidden || !state) await refresh();
  pollLater();
}

function pollLater() {
  clearTimeout(timer);
  timer = setTimeout(poll, state?.learning ? POLL_MS.learning : POLL_MS.idle);
}

/** The page moves on only once the server has the answer on disk. */
async function save(path, body, then) {
  if (saving) return;
  saving = true;
  try {
    await ask(path, body);
    complain(null, "answer");
    then();
    sessionStorage.afield = JSON.stringify(tab);
    drawFigures();
  } catch (error) {
    complain(`Not saved. ${error.message}`, "answer");
  } finally {
    saving = false;
    pollLater();
  }
}

/** `labels` is a list, empty for "none of these", or null to skip the row. */
function answer(labels) {
  const answered = card;
  if (!answered) return;
  save("answer", { id: answered.id, labels }, () => {
    tab.history = [...tab.history.slice(-49), { card: answered, labels }];
    show(state.cards[0]);
  });
}

function undo() {
  const last = tab.history.at(-1);
  if (!last) return;
  save("undo", { id: last.card.id, labels: last.labels }, () => {
    tab.history.pop();
    show(last.card, last.labels);
  });
}

async function download() {
  const button = find("#download");
  const idle = button.textContent;
  Object.assign(button, { disabled: true, textContent: "Predicting…" });
  try {
    const href = URL.createObjectURL(await (await call("predictions", {})).blob());
    element("a", { href, download: state.output }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    complain(error.message, "download");
  }
  Object.assign(button, { disabled: false, textContent: idle });
}

// The row

function show(next, ticked) {
  card = next ?? null;
  tags = new Set(state.several ? (ticked ?? card?.predicted) : []);
  search.value = "";
  document.activeElement.blur();
  find("#question").hidden = !card;
  find("#nothing").hidden = Boolean(card);
  find("#confirm span").textContent = state.several ? "Save these" : "Accept";
  find("#confirm").className = state.several ? "primary" : "shortcut";
  find("#confirm").hidden = !state.several && card?.purpose !== "teach";
  for (const id of ["#confirm", "#none", "#skip"]) find(id).disabled = !card;
  find("#undo").disabled = !tab.history.length;
  find("#last").textContent = describeLast();
  if (!card) {
    find("#nothing h1").textContent = state.learning ? "Choosing the next rows…" : "No rows are left to ask about";
    find("#nothing p").textContent = state.learning ? "" : "The predictions are ready to download.";
    return;
  }
  const teaching = card.purpose === "teach";
  const pill = { className: `pill ${card.purpose}`, textContent: teaching ? "Teaching" : "Checking" };
  Object.assign(find("#purpose"), pill);
  find("#hint").textContent = teaching ? "The model learns most from rows like this." : "A random row. The model's guess is hidden.";
  find("#place").textContent = state.domains.length > 1 ? `${domainName(card.domain)} · ${card.place}` : card.place;
  const input = find("#input");
  input.replaceChildren(...(card.image ? [picture(card)] : card.texts.map((text) => element("p", { dir: "auto" }, text))));
  input.className = card.texts.join("").length > LONG_TEXT ? "long" : "";
  input.scrollTop = 0;
  state.cards.filter((later) => later.image).forEach(picture); // so that the next is there at once
  listChoices();
}

const picture = ({ image, place }) => element("img", { src: image, alt: place });

function describeLast() {
  const last = tab.history.at(-1);
  if (!last) return "";
  if (last.labels === null) return `Skipped ${last.card.place}.`;
  return `Saved ${last.card.place} as ${last.labels.map((name) => `“${name}”`).join(", ") || "none of these"}.`;
}

const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").replaceAll("_", " ").toLowerCase();

/** Classes that all fit on the number keys keep their keys from row to row. */
function listChoices() {
  const chances = new Map(card.guesses);
  const typed = search.value.trim();
  const query = folded(typed);
  let names = [...new Set([...state.classes, ...tags])];
  if (query) {
    const words = query.split(/\s+/);
    const rank = (name) => (folded(name) === query) + folded(name).startsWith(query);
    names = names.filter((name) => words.every((word) => folded(name).includes(word)));
    names.sort((one, other) => rank(other) - rank(one));
  } else if (names.length > NUMBER_KEYS && chances.size) {
    names = [...new Set([...chances.keys(), ...tags])];
  }
  choices = names.map((name) => ({ name, chance: chances.get(name) }));
  if (query && !names.some((name) => folded(name) === query)) choices.push({ name: typed, isNew: true });
  cursor = query ? 0 : state.several ? -1 : names.indexOf(card.predicted[0]);
  drawChoices();
  find("#choices").scrollTop = 0;
}

function drawChoices() {
  const buttons = choices.map(({ name, chance, isNew }, place) => {
    const button = element("button", { onclick: () => choose(place) });
    if (!search.value.trim() && place < NUMBER_KEYS) button.append(element("kbd", {}, place + 1));
    button.append(named(isNew ? `New class “${name}”` : name));
    if (chance !== undefined) {
      button.append(element("small", {}, percent(chance)));
      button.style.setProperty("--chance", `${100 * chance}%`);
    }
    button.classList.toggle("current", place === cursor);
    button.classList.toggle("new", Boolean(isNew));
    if (state.several) button.ariaPressed = tags.has(name);
    return button;
  });
  find("#choices").replaceChildren(...buttons);
}

function choose(place) {
  const name = choices[place]?.name;
  if (name === undefined) return;
  if (!state.several) return answer([name]);
  if (!tags.delete(name)) tags.add(name);
  if (!search.value) {
    find("#choices").children[place].ariaPressed = tags.has(name);
    return;
  }
  search.value = "";
  search.blur();
  listChoices();
}

const accept = () => (state.several && cursor < 0 ? answer([...tags]) : choose(cursor));

function moveCursor(step) {
  cursor = Math.min(Math.max(cursor + step, 0), choices.length - 1);
  drawChoices();
  find("#choices .current").scrollIntoView({ block: "nearest" });
}

function onKey(event) {
  const { key, target } = event;
  if (!state || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (target.matches("select") || (target.matches("button") && (key === "Enter" || key === " "))) return;
  const typing = target === search;
  let action;
  if (key === "Backspace" && !typing) action = undo;
  else if (!card) return;
  else if (key === "Enter") action = accept;
  else if (key === "Escape") action = () => show(card, [...tags]);
  else if (typing && key === "ArrowDown") action = () => moveCursor(1);
  else if (typing && key === "ArrowUp") action = () => moveCursor(-1);
  else if (typing) return;
  else if (key === " ") action = () => answer(null);
  else if (key === "0") action = () => answer([]);
  else if (/^[1-9]$/.test(key)) action = () => choose(key - 1);
  else if (key === "/") action = () => search.focus();
  else return key.length === 1 ? search.focus() : undefined; // the letter then lands in the search
  event.preventDefault();
  if (!event.repeat || key.startsWith("Arrow")) action(); // a held key must not label row after row
}

// What the labels have bought

function drawGauge(gauge, { expected, low, high }, top = 1) {
  const [range, point] = gauge.children;
  Object.assign(range.style, { left: `${(100 * low) / top}%`, width: `${(100 * (high - low)) / top}%` });
  point.style.left = `${(100 * expected) / top}%`;
  return gauge;
}

function drawSection(id, texts) {
  ["h3", ".figure b", ".figure span", ".note"].forEach((part, place) => {
    find(`${id} ${part}`).textContent = texts[place];
  });
}

function describeProgress({ stage, changed, plateau, taught, checks }) {
  if (stage === "done") return "That is enough here: more labels would add little.";
  if (stage === "check") {
    const why = plateau ? "More teaching has stopped helping." : "That is enough teaching.";
    return `${why} Random checks now measure the model, and narrow the ranges below.`;
  }
  if (changed === null) return taught || checks ? "The model learns as you go." : "Pick each row's class. The model learns as you go.";
  return `Your last ${state.window} teaching labels changed ${percent(changed)} of the predictions.`;
}

function describeAccepted({ accepted, checks, measured }) {
  const basis = measured
    ? `${count(checks, "check")} vouch${checks === 1 ? "es" : ""} for this, at 90% confidence.`
    : "An estimate, not yet a promise.";
  const none = measured && !accepted.share;
  const more = accepted.more ? ` About ${count(accepted.more, "more check")} would help.` : "";
  return (none ? "The checks cannot vouch for any rows yet." : basis) + more;
}

function drawFigures() {
  const several = state.domains.length > 1;
  const select = find("#domain");
  if (several && select.hidden) {
    select.append(new Option("All domains"), ...state.domains.map(({ name }) => new Option(domainName(name))));
    select.selectedIndex = state.domains.findIndex(({ name }) => name === tab.domain) + 1;
    select.hidden = false;
  }
  find("#saved").textContent = `${count(state.labels, "label")} saved in ${state.table}`;
  find("#learning").hidden = !state.learning;

  const domain = state.domains.find(({ name }) => name === (card?.domain ?? tab.domain)) ?? state.domains[0];
  find("#scope").textContent = several ? domainName(domain.name) : state.data;
  for (const [purpose, number] of [["teach", domain.taught], ["check", domain.checks]]) {
    find(`#${purpose} b`).textContent = number;
    find(`#${purpose}`).ariaPressed = card?.purpose === purpose;
  }
  find("#progress").textContent = describeProgress(domain);

  const { accuracy, before, accepted, checks, measured } = domain;
  const basis = measured ? `Measured with ${count(checks, "check")}.` : "An estimate, until checks measure it.";
  const start = domain.taught + checks ? ` Before your labels: ${span(before)}.` : "";
  const measure = state.several ? "precision" : "accuracy";
  const title = state.several ? "Tags that are right" : "Accuracy";
  const figures = domain.all_taught
    ? ["", "Every row has your label.", "No row is left to measure the model on."]
    : [percent(accuracy.expected), `likely ${span(accuracy)}`, basis + start];
  drawSection("#accuracy", [title, ...figures]);
  drawGauge(find("#accuracy .gauge"), accuracy).hidden = domain.all_taught;
  const goal = `Can be accepted at ${+(100 * state.goal).toFixed(2)}% ${measure}`;
  drawSection("#accepted", [goal, percent(accepted.share), "of the rows", describeAccepted(domain)]);

  const largest = domain.shares.toSorted((one, other) => other.expected - one.expected).slice(0, SHARES_SHOWN);
  const top = Math.min(1.2 * Math.max(...largest.map(({ high }) => high), 0.01), 1);
  const shares = largest.map(({ name, ...share }) => {
    const gauge = element("div", { className: "gauge" }, element("i", { className: "range" }), element("i", { className: "point" }));
    const range = element("small", {}, ` (${span(share, top < 0.1 ? 1 : 0)})`);
    const figure = element("span", {}, element("b", {}, percent(share.expected)), range);
    return element("li", {}, named(name), figure, drawGauge(gauge, share, top));
  });
  find("#shares").replaceChildren(...shares);
  const hidden = domain.shares.length - shares.length;
  find("#unknown").textContent = [
    hidden ? `And ${hidden.toLocaleString("en")} smaller.` : "",
    domain.unknown >= 0.01 && !state.several ? `${percent(domain.unknown)} of the rows seem to fit no class.` : "",
  ].join(" ");
}

function steer(choice) {
  Object.assign(tab, choice);
  refresh(true);
}

document.addEventListener("keydown", onKey);
// Another tab or a spreadsheet may have answered the row on show.
window.addEventListener("focus", async () => {
  await refresh();
  if (card && !saving && !state.cards.some(({ id }) => id === card.id)) refresh(true);
});
// A clicked button would keep the focus, and with it Enter and Space.
document.addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
search.addEventListener("input", listChoices);
find("#confirm").onclick = accept;
find("#none").onclick = () => answer([]);
find("#skip").onclick = () => answer(null);
find("#undo").onclick = undo;
find("#download").onclick = download;
find("#domain").onchange = ({ target }) => steer({ domain: state.domains[target.selectedIndex - 1]?.name ?? null });
for (const purpose of ["teach", "check"]) {
  find(`#${purpose}`).onclick = () => steer({ purpose: tab.purpose === purpose ? null : purpose });
}
poll();
