// Shows the form, and looks up the answer to it. This script never chooses a wheel itself: every
// answer was worked out when the page was written. page_json.py describes the data.
"use strict";

const byId = (id) => document.getElementById(id);
const projects = JSON.parse(byId("answers").textContent);
const form = byId("questions");

// Other questions are hidden when they have only one option.
const ALWAYS_SHOWN = ["platform", "python"];

function addQuestion({ key, label, options, start }) {
  const select = document.createElement("select");
  select.name = key;
  for (const [value, text] of options) {
    select.append(new Option(text, value));
  }
  select.value = start;

  const field = document.createElement("label");
  field.append(label, select);
  field.hidden = options.length === 1 && !ALWAYS_SHOWN.includes(key);
  form.append(field);
}

function showProject(project) {
  form.replaceChildren();
  const options = projects.map(({ name }) => [name, name]);
  addQuestion({ key: "package", label: "Package", options, start: project.name });
  project.questions.forEach(addQuestion);
  showAnswer(project);
}

// Quotes and backslashes are percent-encoded, so the URL is safe inside a shell or TOML string.
function absoluteUrl(url) {
  const percentEncode = (character) => `%${character.charCodeAt(0).toString(16)}`;
  return new URL(url, location.href).href.replace(/['"\\]/g, percentEncode);
}

function lookUpAnswer(project) {
  // The table has a row for each combination of options. The last question changes fastest.
  let row = 0;
  for (const { key, options } of project.questions) {
    row = row * options.length + form.elements[key].selectedIndex;
  }
  const textPositions = project.answers[project.table[row]];
  const texts = textPositions.map((position) => project.texts[position]);
  const [file, url, pipCommand, uvProjectLines, summary, ...notes] = texts;
  return { file, url, pipCommand, uvProjectLines, summary, notes };
}

function listItem(text) {
  const item = document.createElement("li");
  item.textContent = text;
  return item;
}

function showAnswer(project) {
  const { platform, gpu, driver } = form.elements;
  gpu.disabled = !platform.value.startsWith("Linux");
  driver.disabled = gpu.disabled || gpu.value === "none";

  const answer = lookUpAnswer(project);
  const url = absoluteUrl(answer.url);
  const fillInUrl = (text) => text.split("{url}").join(url);
  byId("answer").className = answer.file ? "found" : "missing";
  byId("wheel").textContent = answer.file;
  byId("wheel").href = url;
  byId("summary").textContent = answer.summary;
  byId("notes").replaceChildren(...answer.notes.map(listItem));
  byId("commands").hidden = !answer.file;
  byId("pip").textContent = fillInUrl(answer.pipCommand);
  byId("uv").textContent = fillInUrl(answer.uvProjectLines);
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

form.addEventListener("change", (event) => {
  const project = projects[form.elements.package.selectedIndex];
  if (event.target.name === "package") {
    showProject(project);
    form.elements.package.focus();
  } else {
    showAnswer(project);
  }
});

for (const button of document.querySelectorAll(".command button")) {
  button.hidden = false;
  button.addEventListener("click", () => copyCommand(button));
}

// The site may be served from a URL that was not known when the page was written.
byId("tool").textContent = projects
  .map(({ name }) => `pipeline install ${name} --from '${absoluteUrl(".")}'`)
  .join("\n");
showProject(projects[0]);
byId("chooser").hidden = false;
