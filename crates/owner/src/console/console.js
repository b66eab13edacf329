// Keeps the token, sends forms, and fills in the slow parts of a page.
import { isReady, unsettle, watchButtons } from "./buttons.js";
import { load, localizeTimes, parse } from "./parts.js";
import { decide, watch } from "./requests.js";

const fresh = document.querySelector("[data-token]");
if (fresh) {
  localStorage.setItem("token", fresh.dataset.token);
  location.replace("/");
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!isReady(form.querySelector("button"), event.timeStamp)) return event.preventDefault();
  if (form.method === "post" && !form.elements.token) {
    const value = localStorage.getItem("token") ?? "";
    form.append(Object.assign(document.createElement("input"), { type: "hidden", name: "token", value }));
  }
  if (form.closest(".decision")) {
    event.preventDefault();
    decide(form);
  }
  unsettle(form);
});

document.querySelectorAll("[data-live]").forEach(watch);
localizeTimes();
watchButtons();
for (const place of document.querySelectorAll("[data-part]")) {
  load(place.dataset.part).then((markup) => {
    if (markup !== undefined) place.replaceChildren(parse(markup));
    localizeTimes();
  });
}
