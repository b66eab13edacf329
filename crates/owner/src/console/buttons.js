// A button works only once it has stayed in its place for a moment. A second tap, or one that was
// aimed at what was there before, therefore does nothing.

const SETTLE_MS = 1000;
const CHECK_MS = 100;

/** For each button, where it last was and since when. */
const places = new WeakMap();

const all = (within = document) => within.querySelectorAll("button[aria-disabled]");

export function watchButtons() {
  document.addEventListener("pointerdown", pressed);
  document.addEventListener("keydown", (event) => ["Enter", " "].includes(event.key) && pressed(event));
  // A page that comes back into view has just appeared.
  document.addEventListener("visibilitychange", () => unsettle());
  addEventListener("pageshow", ({ persisted }) => persisted && unsettle());
  setInterval(check, CHECK_MS);
  check();
}

/** Makes every button in `within` wait afresh. */
export function unsettle(within = document) {
  for (const button of all(within)) places.delete(button);
  check();
}

export function isReady(button, at) {
  check();
  return !places.has(button) || isSettled(button, at);
}

function isSettled(button, at) {
  return at - places.get(button).since >= SETTLE_MS && !button.closest("[aria-busy]");
}

function check() {
  const now = performance.now();
  const pageHeight = document.documentElement.scrollHeight;
  for (const button of all()) {
    const { left, top } = button.getBoundingClientRect();
    const place = { left, top, pageLeft: left + scrollX, pageTop: top + scrollY, pageHeight };
    const before = places.get(button);
    places.set(button, { ...place, since: before && !hasMoved(before, place) ? before.since : now });
    const disabled = String(!isSettled(button, now));
    if (button.getAttribute("aria-disabled") === disabled) continue;
    button.setAttribute("aria-disabled", disabled);
    button.type = "submit";
  }
}

/** The owner's own scrolling is no move, but that of a page which grows or shrinks is. */
function hasMoved(before, after) {
  const differs = (name) => Math.abs(before[name] - after[name]) > 2;
  return ["left", "top"].some(differs) && ["pageLeft", "pageTop", "pageHeight"].some(differs);
}

/** A run of taps, or a held key, never gets through. Freezing is too urgent for this rule. */
function pressed({ target, timeStamp }) {
  const button = target.closest("button[aria-disabled]");
  if (button && !button.form.action.includes("/do/freeze") && !isReady(button, timeStamp)) unsettle(button.form);
}
