// Keeps the list of requests current. A request keeps its place, and new ones go last.
import { unsettle } from "./buttons.js";
import { load, localizeTimes, parse } from "./parts.js";

const POLL_MS = 400;
const ANSWER_MS = 20_000;

/** The markup that each part came as. A part that has not changed stays, and keeps the focus. */
const sources = new WeakMap();

export async function watch(list) {
  const title = document.title;
  remember(list);
  for (let shown; ; await new Promise((resolve) => setTimeout(resolve, POLL_MS))) {
    const markup = await load(list.dataset.live);
    if (markup === undefined || markup === shown) continue;
    update(list, parse((shown = markup)));
    const waiting = list.querySelectorAll('[data-state="pending"]').length;
    document.title = waiting ? `(${waiting}) ${title}` : title;
    document.getElementById("waiting").textContent = waiting ? ` (${waiting})` : "";
    document.getElementById("clear").hidden = !list.querySelector('[data-state="closed"]');
  }
}

/** Sends a decision without leaving the page. Its outcome comes with the next update. */
export async function decide(form) {
  const decision = form.closest(".decision");
  const note = decision.querySelector(".note");
  decision.setAttribute("aria-busy", "true");
  note.removeAttribute("role");
  note.textContent = "Sending…";
  const failure = await post(form).catch(() => "No answer came, so this may not have been done.");
  if (failure === undefined) return;
  decision.removeAttribute("aria-busy");
  note.setAttribute("role", "alert");
  note.textContent = failure;
  unsettle(decision);
}

/** Gives the reason for a refusal. */
async function post(form) {
  const body = new URLSearchParams(new FormData(form));
  const response = await fetch(form.action, { method: "POST", body, redirect: "manual", signal: AbortSignal.timeout(ANSWER_MS) });
  if (response.type === "opaqueredirect") return undefined;
  return parse(await response.text()).querySelector("main p").textContent;
}

function remember(within) {
  for (const part of within.querySelectorAll(".details, .decision")) sources.set(part, part.outerHTML);
}

function update(list, fresh) {
  remember(fresh);
  const cardsOf = (within) => new Map([...within.querySelectorAll(".request")].map((card) => [card.dataset.approval, card]));
  const [cards, freshCards] = [cardsOf(list), cardsOf(fresh)];
  const status = list.querySelector(".status");
  let hasChanged = false;
  for (const [id, card] of cards) {
    if (freshCards.has(id)) continue;
    card.remove();
    hasChanged = true;
  }
  for (const [id, freshCard] of freshCards) {
    if (cards.has(id)) {
      hasChanged = updateCard(cards.get(id), freshCard) || hasChanged;
    } else if (freshCard.dataset.state !== "closed") {
      status.before(freshCard);
      hasChanged = true;
    }
  }
  // An error that takes the place of the whole list has no such part.
  status.replaceChildren(...(fresh.querySelector(".status") ?? fresh).childNodes);
  localizeTimes();
  // Even where nothing has moved, Tab now leads to other buttons.
  if (hasChanged) unsettle(list);
}

/** Says whether its buttons have changed. Once it is decided, its details stay as they were read. */
function updateCard(card, fresh) {
  const hadFocus = card.contains(document.activeElement);
  const replace = (selector) => {
    const [part, freshPart] = [card.querySelector(selector), fresh.querySelector(selector)];
    const differs = sources.get(part) !== sources.get(freshPart);
    if (differs) part.replaceWith(freshPart);
    return differs;
  };
  card.dataset.state = fresh.dataset.state;
  if (card.dataset.state === "pending") replace(".details");
  const hasChanged = replace(".decision");
  if (hasChanged && hadFocus) card.focus({ preventScroll: true });
  return hasChanged;
}
