// The page works without this. It adds dropping and pasting, instant filters and the "/" key.
const search = document.getElementById("search");
const photo = document.getElementById("photo");

function address() {
  const filled = [...new FormData(search)].filter(([, value]) => value);
  return "/?" + new URLSearchParams(filled);
}

search.addEventListener("submit", (event) => {
  event.preventDefault();
  document.body.classList.add("busy");
  location.assign(address());
});

// A changed menu or switch searches at once, and has the focus again on the next page.
search.addEventListener("change", ({ target }) => {
  if (target.matches("select, [type=radio]")) {
    sessionStorage.focus = target.id;
    search.requestSubmit();
  }
});
addEventListener("pageshow", (event) => {
  document.body.classList.remove("busy");
  if (event.persisted) search.reset(); // after Back, show this search and not the next one
  document.getElementById(sessionStorage.focus)?.focus();
  delete sessionStorage.focus;
});

addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input:not([type=radio]), select")) {
    event.preventDefault();
    document.getElementById("q")?.select();
  }
});

function send(files) {
  if (!files.length) return;
  if (files[0].size > photo.dataset.limit) {
    const megabytes = photo.dataset.limit / 2 ** 20;
    document.getElementById("message").textContent = `A photo may have ${megabytes} MB at most.`;
    return;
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
