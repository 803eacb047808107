// Looks up the answer that was worked out when the page was written. Nothing here chooses a wheel.
"use strict";

const byId = (id) => document.getElementById(id);
const projects = JSON.parse(byId("answers").textContent);
const form = byId("questions");

function addQuestion({ key, label, options, start }) {
  const field = document.createElement("label");
  const select = document.createElement("select");
  select.name = key;
  select.append(...options.map(([value, text]) => new Option(text, value)));
  select.value = start;
  field.append(label, select);
  field.hidden = options.length === 1 && !["platform", "python"].includes(key);
  form.append(field);
}

function ask(project) {
  form.replaceChildren();
  const options = projects.map(({ name }) => [name, name]);
  addQuestion({ key: "package", label: "Package", options, start: project.name });
  project.questions.forEach(addQuestion);
  answer(project);
}

// Quoted so that it stays one word inside the quotes of a shell command or of TOML.
function address(url) {
  return new URL(url, location.href).href.replace(
    /['"\\]/g,
    (mark) => `%${mark.charCodeAt(0).toString(16)}`,
  );
}

function answer(project) {
  const { platform, gpu, driver } = form.elements;
  gpu.disabled = !platform.value.startsWith("Linux");
  driver.disabled = gpu.disabled || gpu.value === "none";

  const row = project.questions.reduce(
    (sum, { key, options }) => sum * options.length + form.elements[key].selectedIndex,
    0,
  );
  const texts = project.answers[project.table[row]].map((number) => project.texts[number]);
  const [file, url, pip, uv, summary, ...notes] = texts;
  const complete = (text) => text.split("{url}").join(address(url));
  byId("answer").className = file ? "found" : "missing";
  byId("wheel").textContent = file;
  byId("wheel").href = address(url);
  byId("summary").textContent = summary;
  byId("commands").hidden = !file;
  byId("pip").textContent = complete(pip);
  byId("uv").textContent = complete(uv);
  byId("notes").replaceChildren(
    ...notes.map((note) => Object.assign(document.createElement("li"), { textContent: note })),
  );
}

form.addEventListener("change", ({ target }) => {
  const project = projects[form.elements.package.selectedIndex];
  if (target.name !== "package") return answer(project);
  ask(project);
  form.elements.package.focus();
});

for (const button of document.querySelectorAll(".command button")) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    const code = button.parentElement.querySelector("code");
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      // A page served over plain HTTP has no clipboard.
      getSelection().selectAllChildren(code);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}

// A folder may be served from an address that it did not know when it was written.
byId("tool").textContent = projects
  .map(({ name }) => `pipeline install ${name} --from '${address(".")}'`)
  .join("\n");
ask(projects[0]);
byId("chooser").hidden = false;
