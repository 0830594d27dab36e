// Names, labels and errors reach the page only through textContent, so they stay text.
const [model, target, input, preview, status, list, template] =
  ["model", "target", "file", "preview", "status", "predictions", "prediction"].map((id) => document.getElementById(id));

let latest = 0; // the number of the newest upload: a slow answer to an older one is dropped

function report(text, failed = false) {
  status.textContent = text;
  status.classList.toggle("failed", failed);
}

function row({ label, probability, value }) {
  const item = template.content.cloneNode(true);
  item.querySelector(".label").textContent = label;
  item.querySelector(".probability").textContent = value?.toPrecision(6) ?? `${(100 * probability).toFixed(1)}%`;
  item.querySelector("progress").value = probability ?? 0;
  return item;
}

async function ask(file) {
  const body = new FormData();
  body.append("image", file);
  try {
    return await (await fetch("predict", { method: "POST", body })).json();
  } catch {
    return { error: `${file.name} could not be sent. Is the server still running?` };
  }
}

async function classify(file) {
  if (!file) return;
  const number = ++latest;
  URL.revokeObjectURL(preview.src);
  preview.hidden = true;
  preview.src = URL.createObjectURL(file);
  list.replaceChildren();
  report(`Looking at ${file.name} …`);
  const { predictions, error } = await ask(file);
  if (number !== latest) return;
  report(error ?? file.name, Boolean(error));
  list.replaceChildren(...(predictions ?? []).map(row));
}

preview.addEventListener("load", () => (preview.hidden = false));
input.addEventListener("change", () => {
  classify(input.files[0]);
  input.value = ""; // so that the same file can be chosen again
});
addEventListener("paste", (event) => classify(event.clipboardData.files[0]));
addEventListener("dragover", (event) => {
  event.preventDefault();
  target.classList.add("ready");
});
addEventListener("dragleave", () => target.classList.remove("ready"));
addEventListener("drop", (event) => {
  event.preventDefault();
  target.classList.remove("ready");
  classify(event.dataTransfer.files[0]);
});

const health = await (await fetch("health")).json();
model.textContent = `${health.model}, ${health.num_classes.toLocaleString("en")} classes`;
