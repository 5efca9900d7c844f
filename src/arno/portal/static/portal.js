// The pages work without this. It adds copying, a sign that a search is under way, "/" to reach the search box,
// times in the reader's own zone, and following a run that has not ended.

for (const button of document.querySelectorAll("[data-copied]")) {
  const words = button.textContent;
  const text = button.nextElementSibling;
  button.hidden = false;
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(text);
    // Browsers give the clipboard only to secure pages.
    await (navigator.clipboard ? navigator.clipboard.writeText(text.textContent) : document.execCommand("copy"));
    button.textContent = button.dataset.copied;
    setTimeout(() => (button.textContent = words), 2000);
  });
}

for (const button of document.querySelectorAll("[data-busy]")) {
  const words = button.textContent;
  const show = (busy) => {
    button.textContent = busy ? button.dataset.busy : words;
    document.querySelector("main").ariaBusy = busy;
  };
  button.form.addEventListener("submit", () => show(true));
  addEventListener("pageshow", () => show(false));
}

if (matchMedia("(max-width: 52rem)").matches) document.querySelector(".narrow")?.removeAttribute("open");
const cited = document.querySelector("#cited") ?? document.querySelector("#passage");
if (!location.hash && cited?.getBoundingClientRect().top > 0.6 * innerHeight) {
  scrollBy(0, cited.getBoundingClientRect().top - 0.3 * innerHeight);
}

addEventListener("keydown", (event) => {
  const box = document.querySelector("input[type=search]");
  if (event.key === "/" && box && !event.target.matches("input, select, textarea")) {
    event.preventDefault();
    box.focus();
  }
});

// The server does not know the reader's time zone, so it writes UTC.
function showOwnTimes(within) {
  const language = document.documentElement.lang;
  const locale = navigator.languages.find((each) => each.startsWith(language)) ?? language;
  for (const time of within.querySelectorAll("time[datetime]")) {
    const day = { day: "numeric", month: "short", year: "numeric" };
    const clock = "day" in time.dataset ? {} : { hour: "numeric", minute: "2-digit", timeZoneName: "short" };
    time.title = time.textContent;
    time.textContent = new Date(time.dateTime).toLocaleString(locale, { ...day, ...clock });
  }
}

function prepare(within) {
  showOwnTimes(within);
  for (const link of within.querySelectorAll("[data-following]")) link.replaceWith(link.dataset.following);
  for (const text of within.querySelectorAll("[data-from-end]")) text.scrollTop = text.scrollHeight;
  for (const image of within.querySelectorAll("img[data-failed]")) {
    const fail = () => image.closest("figure").replaceChildren(image.dataset.failed);
    image.complete && !image.naturalWidth ? fail() : image.addEventListener("error", fail);
  }
}

// Put the new state of a live page in place of the old, and keep what the reader has opened or scrolled to.
function replaceLive(old, fresh) {
  const kept = [...old.querySelectorAll("[id]")].map((each) => ({
    id: each.id,
    open: each.open,
    left: each.scrollLeft,
    top: each.scrollTop + each.clientHeight < each.scrollHeight - 4 ? each.scrollTop : null,
    hasFocus: each === document.activeElement,
  }));
  old.replaceWith(fresh);
  prepare(fresh);
  for (const { id, open, left, top, hasFocus } of kept) {
    const element = document.getElementById(id);
    if (!element) continue;
    if (open) element.open = true;
    if (top !== null) element.scrollTop = top;
    if (hasFocus) element.focus({ preventScroll: true });
    element.scrollLeft = left;
  }
}

// Each look that finds something new is a read in the audit trail, so a page that stays open looks less and less often.
async function follow() {
  let stamp = "";
  for (let live; (live = document.querySelector("[data-live]")); ) {
    await new Promise((resolve) => setTimeout(resolve, Math.min(30000, 2000 + performance.now() / 60)));
    const isTyping = [...live.querySelectorAll("input")].some(
      (box) => box === document.activeElement || box.value !== box.defaultValue,
    );
    if (document.hidden || isTyping || !getSelection().isCollapsed) continue;
    const answer = await fetch(location.href, { headers: { "X-Arno-Seen": stamp } }).catch(() => null);
    if (answer?.status === 200) {
      stamp = answer.headers.get("X-Arno-Stamp");
      const page = new DOMParser().parseFromString(await answer.text(), "text/html");
      replaceLive(live, document.adoptNode(page.querySelector("#live")));
    } else if ([401, 403, 404, 410].includes(answer?.status)) {
      return location.reload(); // The reader may no longer see this, and the page that comes says why.
    }
  }
}

prepare(document);
follow();
