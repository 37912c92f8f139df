export const $ = (id) => document.getElementById(id);

// Strings become text nodes, never markup: this is the only way that anything enters the page.
export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

export const count = (number) => number.toLocaleString("en-US");

// Fetches from the server with its key, asks for the key if that is refused, and throws on failure.
export async function ask(path, options = {}) {
  const key = sessionStorage.getItem("key");
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  const response = await fetch(path, { ...options, headers });
  if (response.status === 401 && key === sessionStorage.getItem("key") && !$("key-dialog").open)
    $("key-dialog").showModal();
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

$("key-dialog").addEventListener("submit", () => sessionStorage.setItem("key", $("key").value));
