export const $ = (id) => document.getElementById(id);

// Strings become text nodes, never markup: this is the only way that anything enters the page.
export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

export function button(className, label, onclick) {
  return Object.assign(element("button", className, label), { type: "button", onclick });
}

export const count = (number) => number.toLocaleString("en-US");

// Above the message box, until the next message.
export function warn(text) {
  $("warning").textContent = text;
}

// Fetches from the server with its key, asks for the key if that is refused, and throws on failure.
// With a body it is a POST.
export async function ask(path, body, signal) {
  const key = sessionStorage.getItem("key");
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  const response = await fetch(path, { method: body ? "POST" : "GET", body: JSON.stringify(body), headers, signal });
  if (response.status === 401 && key === sessionStorage.getItem("key") && !$("key-dialog").open)
    $("key-dialog").showModal();
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: `The server answered ${response.status}.` }));
  throw Object.assign(new Error(error.message ?? error), { status: response.status });
}

$("key-dialog").addEventListener("submit", () => sessionStorage.setItem("key", $("key").value));
