// The chat works without this. It shows an answer as it is written, and opens a source beside the answer.

const form = document.querySelector("#asking");
const box = form.elements.question;
const beside = document.querySelector("#beside");
let opener = null;
let isAsking = false;

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

async function* updatesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (unfinished + read.value).split("\n");
    unfinished = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

// The server has escaped all the HTML that it sends. This returns whether the question was answered.
async function show(response, answer) {
  for await (const update of updatesOf(response)) {
    if (update.draft) answer.innerHTML = `<div class="words">${update.draft}</div>`;
    if (update.refusal) {
      answer.innerHTML = update.refusal;
      return false;
    }
    if (update.answer) {
      answer.innerHTML = update.answer;
      document.querySelector("#left").innerHTML = update.left;
      history.replaceState(null, "", `?chat=${form.elements.chat.value}`);
      return true;
    }
  }
  throw new Error("The answer was cut off.");
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (isAsking || !box.value.trim()) return;
  isAsking = true;
  const question = box.value;
  const body = new URLSearchParams(new FormData(form));
  const answer = element("div", "answer");
  const turn = element("section", "turn");
  answer.append(element("p", "muted", form.dataset.waiting));
  answer.ariaBusy = true; // A screen reader then reads the answer once, when it is whole.
  turn.append(element("p", "question", question), answer);
  document.querySelector("#turns").append(turn);
  box.value = "";
  form.scrollIntoView({ block: "nearest" });
  let wasAnswered = false;
  try {
    wasAnswered = await show(await fetch(form.action, { method: "POST", body, headers: { Accept: "application/x-ndjson" } }), answer);
  } catch {
    answer.replaceChildren(element("p", "caution", form.dataset.lost));
  }
  if (!wasAnswered && !box.value) box.value = question;
  answer.ariaBusy = false;
  isAsking = false;
  form.scrollIntoView({ block: "nearest" });
});

box.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    form.requestSubmit();
  }
});

document.querySelector("#turns").addEventListener("click", (event) => {
  const chosen = event.target.closest("a.cite, summary");
  const source = chosen && (chosen.hash ? document.getElementById(chosen.hash.slice(1)) : chosen.parentElement);
  if (!source) return;
  event.preventDefault();
  opener = chosen;
  const [summary, ...rest] = source.cloneNode(true).children;
  beside.lastElementChild.replaceChildren(element("h2", "", summary.textContent), ...rest);
  beside.hidden = false;
  beside.focus({ preventScroll: true });
  beside.scrollTop = Math.max(0, beside.querySelector("mark").offsetTop - beside.clientHeight / 2);
});

function closeSource() {
  beside.hidden = true;
  opener?.focus();
}

beside.querySelector("button").addEventListener("click", closeSource);
addEventListener("keydown", (event) => event.key === "Escape" && !beside.hidden && closeSource());
