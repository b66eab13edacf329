// Keeps the token, fills in the slow parts of a page, and watches for requests.
"use strict";

const POLL_MS = 400;
// A request that has just moved under a finger must not be approved by that tap.
const SETTLE_MS = 600;

const fresh = document.querySelector("[data-token]");
if (fresh) {
  localStorage.setItem("token", fresh.dataset.token);
  location.replace("/");
}

document.addEventListener("submit", ({ target: form }) => {
  const value = localStorage.getItem("token") ?? "";
  if (!form.elements.token) form.append(Object.assign(document.createElement("input"), { type: "hidden", name: "token", value }));
});

function localizeTimes() {
  for (const time of document.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  }
}

async function load(source) {
  const response = await fetch(source).catch(() => undefined);
  if (response?.status === 401) location.reload();
  document.getElementById("offline").hidden = Boolean(response?.ok);
  return response?.ok ? response.text() : undefined;
}

function show(place, markup) {
  place.innerHTML = markup;
  localizeTimes();
}

async function watch(place) {
  const title = document.title;
  for (let shown; ; await new Promise((resolve) => setTimeout(resolve, POLL_MS))) {
    const markup = await load(place.dataset.live).catch(() => undefined);
    if (markup === undefined || markup === shown) continue;
    show(place, (shown = markup));
    const buttons = place.querySelectorAll("button.primary");
    for (const button of buttons) button.disabled = true;
    setTimeout(() => buttons.forEach((button) => (button.disabled = false)), SETTLE_MS);
    document.title = buttons.length ? `(${buttons.length}) ${title}` : title;
  }
}

localizeTimes();
document.querySelectorAll("[data-live]").forEach(watch);
for (const place of document.querySelectorAll("[data-part]")) {
  load(place.dataset.part).then((markup) => markup !== undefined && show(place, markup));
}
