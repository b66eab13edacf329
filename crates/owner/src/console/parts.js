// Fetches parts of a page.

export function localizeTimes() {
  for (const time of document.querySelectorAll("time")) {
    const text = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    if (time.textContent !== text) time.textContent = text;
  }
}

export async function load(source) {
  const response = await fetch(source).catch(() => undefined);
  if (response?.status === 401) location.reload();
  document.getElementById("offline").hidden = Boolean(response?.ok);
  return response?.ok ? response.text().catch(() => undefined) : undefined;
}

export function parse(markup) {
  return Object.assign(document.createElement("template"), { innerHTML: markup }).content;
}
