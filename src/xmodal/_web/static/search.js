// The page works without this. It adds instant filters, records above the results, verdicts
// without a reload, dropping and pasting, and keys.
const byId = (id) => document.getElementById(id);
const [search, photo, filters, viewer, viewed] = ["search", "photo", "filters", "viewer", "viewed"].map(byId);

function say(message) {
  byId("message").textContent = message;
  if (message) byId("message").scrollIntoView({ block: "nearest" });
}

// Searching

function address() {
  const filled = [...new FormData(search)].filter(([, value]) => value);
  return `${search.getAttribute("action")}?${new URLSearchParams(filled)}`;
}

search.addEventListener("submit", (event) => {
  event.preventDefault();
  document.body.classList.add("busy");
  location.assign(address());
});

// A changed menu or switch searches at once, and has the focus again on the next page.
addEventListener("change", ({ target }) => {
  if (target.matches("select, [type=radio]")) {
    sessionStorage.focus = target.id;
    search.requestSubmit();
  }
});

const wide = matchMedia("(min-width: 50rem)");
const fold = () => filters?.toggleAttribute("open", wide.matches);
wide.addEventListener("change", fold);
fold();

addEventListener("pageshow", (event) => {
  document.body.classList.remove("busy");
  if (event.persisted) search.reset(); // after Back, show this search and not the next one
  if (sessionStorage.focus) byId(sessionStorage.focus)?.focus();
  delete sessionStorage.focus;
});

addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (viewer.open) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) viewer.querySelector(`[data-step="${step}"]`).click();
  } else if (event.key === "/" && !event.target.matches("input:not([type=radio]), select")) {
    event.preventDefault();
    byId("q").select();
  }
});

// Records. An open one is a step in the history, so that Back closes it.

const records = [...document.querySelectorAll(".hits .open")];
let place = -1; // of the last result that was shown
let loading;

async function show(url) {
  const index = records.findIndex((link) => link.href === url);
  if (index >= 0) place = index;
  for (const button of viewer.querySelectorAll("[data-step]")) {
    button.disabled = !records[place + Number(button.dataset.step)];
  }
  if (!viewer.open) {
    viewed.replaceChildren(paragraph("Opening…"));
    viewer.showModal();
  }
  loading?.abort();
  const { signal } = (loading = new AbortController());
  viewed.ariaBusy = true;
  let content;
  try {
    const page = await pageAt(`${url}&quick=1`, signal);
    content = page.querySelector(".record") ?? paragraph((page.querySelector("#message") ?? page.body).textContent);
  } catch {
    if (signal.aborted) return;
    content = paragraph("The server does not answer.");
  }
  viewed.replaceChildren(content);
  viewed.ariaBusy = false;
  byId("viewing").textContent = (content.querySelector("h2") ?? content).textContent;
  viewer.scrollTo(0, 0);
  if (!viewer.contains(document.activeElement) || document.activeElement.disabled) byId("close").focus();
  // Suggestions are costly, so none are asked for while one only passes through the results.
  await new Promise((resolve) => setTimeout(resolve, 150));
  const whole = await pageAt(url, signal).catch(() => null);
  content.querySelector(".facts")?.append(whole?.querySelector(".suggested") ?? "");
}

async function pageAt(url, signal) {
  const answer = await fetch(url, { signal });
  return new DOMParser().parseFromString(await answer.text(), "text/html");
}

function paragraph(text) {
  return Object.assign(document.createElement("p"), { textContent: text });
}

function openRecord(url) {
  history[history.state?.record ? "replaceState" : "pushState"]({ record: url }, "");
  show(url);
}

addEventListener("click", (event) => {
  const link = event.target.closest("a.open");
  const step = event.target.closest("[data-step]");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey)) {
    event.preventDefault();
    openRecord(link.href);
  } else if (step) {
    openRecord(records[place + Number(step.dataset.step)].href);
  } else if (event.target === viewer || event.target.id === "close") {
    viewer.close();
  }
});

viewer.addEventListener("close", () => {
  if (history.state?.record) history.back();
  records[place]?.focus();
});

function followHistory() {
  if (history.state?.record) show(history.state.record);
  else viewer.close();
}
addEventListener("popstate", followHistory);
followHistory();

// Verdicts. The results keep their order until the next search, so that one can go through them.

let judging = Promise.resolve(); // one at a time, in the order of the clicks

async function judge(form, button) {
  const body = new FormData(form);
  body.set(button.name, button.value);
  try {
    const answer = await fetch(form.action, { method: "POST", body, headers: { Accept: "application/json" } });
    const isJson = answer.headers.get("Content-Type") === "application/json";
    const { verdicts, error } = isJson ? await answer.json() : { error: await answer.text() };
    if (error) return say(`The verdict was not saved. ${error}`);
    for (const each of button.parentElement.children) {
      const pressed = verdicts[each.value] === (each.dataset.kind === "right");
      each.ariaPressed = pressed;
      each.name = pressed ? "forget" : each.dataset.kind;
    }
    say("");
    byId("judged").hidden = false;
  } catch {
    say("The verdict was not saved: the server does not answer.");
  }
}

byId("judge")?.addEventListener("submit", (event) => {
  event.preventDefault();
  judging = judging.then(() => judge(byId("judge"), event.submitter));
});

// Searching by a photo

function send(files) {
  if (!files.length) return;
  if (files[0].size > photo.dataset.limit) {
    return say(`A photo may have ${photo.dataset.limit / 2 ** 20} MB at most.`);
  }
  const first = new DataTransfer();
  first.items.add(files[0]);
  photo.files = first.files;
  photo.form.action = address();
  document.body.classList.add("busy");
  photo.form.submit();
}

if (photo) {
  photo.addEventListener("change", () => send(photo.files));
  addEventListener("paste", (event) => send(event.clipboardData.files));
  for (const name of ["dragover", "dragleave", "drop"]) {
    addEventListener(name, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dropping", name === "dragover");
      if (name === "drop") send(event.dataTransfer.files);
    });
  }
}
