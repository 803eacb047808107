// Shows the form, and looks up the answer to it. This script never chooses a wheel itself: every
// answer was worked out when the page was written. page_json.py describes the data.
//
// The choice lives in the address, after the `#`, so it survives Back, a reload and being shared.
"use strict";

const byId = (id) => document.getElementById(id);
const projects = JSON.parse(byId("answers").textContent);
const form = byId("questions");

// The first three questions choose a row of the table, and the others choose an answer in it.
const HARDWARE_QUESTIONS = 3;

let project;
// What the visitor asked for. A correction changes only what is shown, so someone who passes
// DGX Spark with the arrow keys gets their platform back.
let wanted;

function element(name, ...children) {
  const made = document.createElement(name);
  made.append(...children);
  return made;
}

function packageQuestion() {
  const options = projects.map(({ name }) => [name, name]);
  return { key: "package", label: "Package", options, start: project.name };
}

const allQuestions = () => [packageQuestion(), ...project.questions];
const isAsked = ({ options }) => options.length > 1;
const indexOf = (question, value) => question.options.findIndex(([option]) => option === value);

function makeField({ key, label, hint, options }) {
  const select = element("select", ...options.map(([value, text]) => new Option(text, value)));
  select.name = key;
  const field = element("label", label);
  if (hint) {
    field.append(element("small", "see ", element("code", hint)));
  }
  field.append(select);
  return field;
}

// Anyone can write an address, so only the form's own values are ever used.
function findOption({ key, options }, value) {
  const offered = options.map(([option]) => option);
  if (key !== "driver" || !/^\d+(\.\d+)*$/.test(value)) {
    return offered.find((option) => option === value);
  }
  // The ranges of drivers differ between packages, and change with new releases.
  const startsBelow = (option) => option.localeCompare(value, "en", { numeric: true }) <= 0;
  return offered.find(startsBelow) ?? offered.at(-1);
}

function showChoice(values) {
  const asked = projects.find(({ name }) => name === values.get("package")) ?? projects[0];
  if (asked !== project) {
    project = asked;
    form.replaceChildren(...allQuestions().map(makeField));
  }
  wanted = {};
  const warnings = [];
  for (const question of allQuestions()) {
    const value = values.get(question.key);
    const offered = findOption(question, value);
    wanted[question.key] = offered ?? question.start;
    if (value !== null && !offered && isAsked(question)) {
      warnings.push(`Check “${question.label}”: the earlier choice is not offered here.`);
    }
  }
  update(warnings);
}

function correctedChoice() {
  const needsArm = wanted.platform === "Linux x86_64" && project.aarch64Gpus.includes(wanted.gpu);
  return needsArm ? { ...wanted, platform: "Linux aarch64" } : wanted;
}

// A question with one option is left out, so it cannot go stale when that option changes.
function addressOf(choice) {
  const asked = allQuestions().filter((question) => question.key === "package" || isAsked(question));
  return `#${new URLSearchParams(asked.map(({ key }) => [key, choice[key]]))}`;
}

function update(warnings = []) {
  const choice = correctedChoice();
  const canHaveGpu = choice.platform.startsWith("Linux");
  const matters = { gpu: canHaveGpu, driver: canHaveGpu && choice.gpu !== "none" };
  for (const question of allQuestions()) {
    const select = form.elements[question.key];
    select.value = choice[question.key];
    select.parentElement.hidden = !isAsked(question) || matters[question.key] === false;
  }
  if (choice.platform !== wanted.platform) {
    const gpu = form.elements.gpu.selectedOptions[0].text.replace(/ \([\d.]+\)$/, "");
    warnings.push(`${gpu} is an aarch64 machine, so the platform was set to Linux aarch64.`);
  }
  byId("corrections").replaceChildren(...warnings.map((text) => element("li", text)));
  showAnswer(choice);
}

// Quotes and backslashes are percent-encoded, so the URL is safe inside a shell or TOML string.
function absoluteUrl(url) {
  const percentEncode = (character) => `%${character.charCodeAt(0).toString(16)}`;
  return new URL(url, location.href).href.replace(/['"\\]/g, percentEncode);
}

// Number a combination of options. The last question changes fastest.
function position(questions, choice) {
  let number = 0;
  for (const question of questions) {
    number = number * question.options.length + indexOf(question, choice[question.key]);
  }
  return number;
}

function lookUpAnswer(choice) {
  const { questions, table, rows, answers, parts } = project;
  const row = rows[table[position(questions.slice(0, HARDWARE_QUESTIONS), choice)]];
  const answer = answers[row[position(questions.slice(HARDWARE_QUESTIONS), choice)]];
  const [wheel, summary, notes, fixes] = answer.map((number) => parts[number]);
  return { wheel, summary, notes, fixes };
}

// A pip command, and a word in backticks, are shown as code.
function stepLine(text) {
  const pieces = text.split(/(`.*?`|pip install .*)/);
  const asCode = (piece) => element("code", piece.replaceAll("`", ""));
  return element("div", ...pieces.map((piece, number) => (number % 2 ? asCode(piece) : piece)));
}

function fixItem([steps, changes], choice) {
  const item = element("li", ...steps.map(stepLine));
  if (changes) {
    const link = element("a", "Show that wheel");
    link.href = addressOf({ ...choice, ...Object.fromEntries(new URLSearchParams(changes)) });
    // The link is about to disappear, and the keyboard's focus must not go with it.
    link.addEventListener("click", () => byId("answer").focus());
    item.append(link);
  }
  return item;
}

function partLine([file, url]) {
  const link = element("a", file);
  link.href = absoluteUrl(url);
  return element("span", "with ", link);
}

function showAnswer(choice) {
  const { wheel, summary, notes, fixes } = lookUpAnswer(choice);
  const [file, url, pipCommand, uvProjectLines, toolArgument, otherParts] =
    wheel ?? ["", "", "", "", project.toolArgument, []];
  const urls = [url, ...otherParts.map(([, partUrl]) => partUrl)].map(absoluteUrl);
  const fillInUrl = (text) => text.replace(/\{url(\d+)\}/g, (_, number) => urls[number]);
  byId("wheel").textContent = file;
  byId("wheel").href = urls[0];
  byId("parts").replaceChildren(...otherParts.map(partLine));
  byId("answer").className = wheel ? "found" : "missing";
  byId("summary").textContent = summary;
  byId("notes").replaceChildren(...notes.map((text) => element("li", text)));
  byId("fixes").replaceChildren(...fixes.map((fix) => fixItem(fix, choice)));
  byId("commands").hidden = !wheel;
  byId("pip").textContent = fillInUrl(pipCommand);
  byId("uv").textContent = fillInUrl(uvProjectLines);

  // The site may be served from a URL that was not known when the page was written.
  const pre = choice.releases === "pre" ? " --pre" : "";
  byId("tool").textContent = `pipeline install ${toolArgument} --from '${absoluteUrl(".")}'${pre}`;
}

async function copyCommand(button) {
  const code = button.parentElement.querySelector("code");
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // A page that is served over plain HTTP cannot use the clipboard.
    getSelection().selectAllChildren(code);
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

// The visitor's machine stays the same for another package.
function showPackage(name) {
  const values = new URLSearchParams(addressOf(wanted).slice(1));
  values.set("package", name);
  showChoice(values);
  form.elements.package.focus();
}

form.addEventListener("change", ({ target: { name, value } }) => {
  if (name === "package") {
    showPackage(value);
  } else {
    wanted[name] = value;
    update();
  }
  history.replaceState(null, "", addressOf(correctedChoice()));
});

for (const button of document.querySelectorAll(".command button")) {
  button.hidden = false;
  button.addEventListener("click", () => copyCommand(button));
}

const showAddress = () => showChoice(new URLSearchParams(location.hash.slice(1)));
addEventListener("hashchange", showAddress);
showAddress();
byId("chooser").hidden = false;
