// The pages work without this. Each key only presses a control of the current card.
"use strict";

const cards = [...document.querySelectorAll(".card")];
const PLACE = `place in ${location.pathname}${location.search}`;
let current = null;

function mark(card) {
  current?.classList.remove("current");
  current = card;
  card.classList.add("current");
}

function go(index) {
  const card = cards[Math.max(0, Math.min(index, cards.length - 1))];
  card?.focus({ preventScroll: true });
  if (card) mark(card);
  if (card === cards[0]) scrollTo(0, 0);
  else card.scrollIntoView({ block: card.offsetHeight > innerHeight / 2 ? "start" : "center" });
}

function isInView(card) {
  const { top, bottom } = card.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

function press(key) {
  const control = current?.querySelector(`[aria-keyshortcuts="${key}"]`);
  if (!control) return;
  // Nothing is decided unseen.
  if (!isInView(current)) return go(cards.indexOf(current));
  control.click();
  if (control.matches("summary")) control.parentElement.querySelector("textarea, button").focus();
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  const fold = target.closest(".fold[open]");
  if (key === "Escape") {
    if (fold) fold.open = false;
    current?.focus({ preventScroll: true });
  } else if (key === "Enter" && (event.ctrlKey || event.metaKey) && target.matches("textarea")) {
    target.form.requestSubmit();
  } else if (target.matches("input, textarea") || event.ctrlKey || event.metaKey || event.altKey) {
    return;
  } else if (key === "j" || key === "k") {
    go(cards.indexOf(current) + (key === "j" ? 1 : -1));
  } else if (key === "/" && document.querySelector("[type=search]")) {
    document.querySelector("[type=search]").select();
  } else if (/^[arcm]$/.test(key) && !event.repeat) {
    press(key);
  } else {
    return;
  }
  event.preventDefault();
});

for (const card of cards) card.addEventListener("focusin", () => mark(card));

// After a decision, the card that has moved into its place is next.
document.addEventListener("submit", (event) => {
  const card = event.target.closest(".card");
  if (card) sessionStorage.setItem(PLACE, cards.indexOf(card));
});

// What came of it stays in view until the reviewer goes on, and then covers no other card.
const notice = document.querySelector("[role=status]");
notice?.classList.add("floating");
for (const kind of ["keydown", "wheel", "touchmove"]) {
  addEventListener(kind, () => notice?.classList.remove("floating"), { passive: true });
}

const place = sessionStorage.getItem(PLACE);
sessionStorage.removeItem(PLACE);
if (place !== null) go(Number(place));
else if (cards.length) mark(document.querySelector(":target .card") ?? cards[0]);
