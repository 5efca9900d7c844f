// The pages work without this. It adds copying, a sign that a search is under way, and "/" to reach the search box.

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

for (const image of document.querySelectorAll("img[data-failed]")) {
  const fail = () => image.closest("figure").replaceChildren(image.dataset.failed);
  image.complete && !image.naturalWidth ? fail() : image.addEventListener("error", fail);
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
