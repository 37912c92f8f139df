// The list of chats, the one that is open, and the message box.
import { hasImages, picture, takeImages } from "./attachments.js";
import { $, button, element, warn } from "./common.js";
import { chooseModel, chosenModel } from "./models.js";
import { Reply } from "./reply.js";
import { forgetChat, storeChat, storedChats } from "./storage.js";

const STORE_PERIOD = 1000; // milliseconds, while a reply grows

let chats = []; // the latest first; one without messages is not among them
let open = newChat();
const running = new Map(); // by chat: the reply that is being written, and its AbortController

function newChat() {
  return { id: `${Date.now()}-${Math.random()}`, messages: [] };
}

// ---- Drawing ----

function drawList() {
  $("chats").replaceChildren(...chats.map((chat) => {
    const title = chat.messages[0].content.slice(0, 80) || "An image";
    const remove = Object.assign(button("remove", "×", () => deleteChat(chat)), { ariaLabel: `Delete ${title}` });
    return element("li", chat === open ? "open" : "", button("title", title, () => openChat(chat)), remove);
  }));
}

function questionView(message, index) {
  const bubble = element("div", "user", ...(message.images ?? []).map(picture), message.content);
  const view = element("div", "question", bubble);
  if (!running.has(open)) view.append(button("edit", "Edit", () => edit(view, message, index)));
  return view;
}

function replyView(message, index) {
  const live = running.get(open)?.reply;
  if (live?.message === message) return live.view;
  const reply = new Reply(message);
  if (index + 1 === open.messages.length)
    reply.footer.append(button("retry", "Retry", () => answer(open, open.messages.slice(0, index))));
  return reply.view;
}

function drawChat() {
  const views = open.messages.map((message, i) => (message.role === "user" ? questionView : replyView)(message, i));
  $("log").replaceChildren($("welcome"), ...views);
  $("send").textContent = running.has(open) ? "Stop" : "Send";
}

// Follows the reply down, unless the reader has scrolled up.
function following(change) {
  const log = $("log"), top = log.scrollTop, atEnd = log.scrollHeight - top - log.clientHeight < 40;
  change();
  log.scrollTop = atEnd ? log.scrollHeight : top;
}

function openChat(chat) {
  open = chat;
  localStorage.setItem("chat", chat.id);
  chooseModel(chat.model);
  drawList();
  drawChat();
  $("log").scrollTop = $("log").scrollHeight;
  $("prompt").focus();
}

// ---- Changing ----

function deleteChat(chat) {
  running.get(chat)?.stopper.abort();
  chats = chats.filter((other) => other !== chat);
  forgetChat(chat);
  chat === open ? openChat(newChat()) : drawList();
}

// The chat becomes these messages and a reply to them. That goes on while another chat is open.
async function answer(chat, earlier) {
  const reply = new Reply({ role: "assistant", content: "", reasoning_content: "" });
  const stopper = new AbortController(), store = () => chats.includes(chat) && storeChat(chat);
  Object.assign(chat, { messages: [...earlier, reply.message], model: chosenModel(), used: Date.now() });
  chats = [chat, ...chats.filter((other) => other !== chat)];
  running.set(chat, { reply, stopper });
  warn("");
  openChat(chat);
  let frame = 0, stored = -Infinity;
  await reply.generate(chat.model, earlier, stopper.signal, () => {
    frame ||= requestAnimationFrame(() => ((frame = 0), following(() => reply.draw())));
    if (performance.now() - stored < STORE_PERIOD) return;
    stored = performance.now();
    store();
  });
  await store();
  running.delete(chat);
  if (chat === open) following(drawChat);
}

function fit(box) {
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight}px`;
}

function submitOnEnter(box, mayNow = () => true) {
  box.addEventListener("input", () => fit(box));
  box.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (mayNow()) box.form.requestSubmit();
  });
}

// Sending it drops what came after.
function edit(view, message, index) {
  const box = Object.assign(element("textarea", ""), { value: message.content, ariaLabel: "Edited message" });
  const cancel = () => following(drawChat);
  const form = element("form", "editor", box, button("", "Cancel", cancel), element("button", "primary", "Send"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const content = box.value.trim();
    if (content || message.images?.length) answer(open, [...open.messages.slice(0, index), { ...message, content }]);
  });
  form.addEventListener("keydown", ({ key }) => key === "Escape" && cancel());
  submitOnEnter(box);
  view.replaceWith(form);
  fit(box);
  box.focus();
}

$("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  const content = $("prompt").value.trim();
  if (running.has(open)) return running.get(open).stopper.abort();
  if (!content && !hasImages()) return;
  $("prompt").value = "";
  fit($("prompt"));
  answer(open, [...open.messages, { role: "user", content, images: takeImages() }]);
});
submitOnEnter($("prompt"), () => !running.has(open));
$("new-chat").addEventListener("click", () => openChat(newChat()));

for (const setting of $("settings").querySelectorAll("input, select")) {
  setting.value = localStorage.getItem(setting.id) ?? "";
  setting.addEventListener("input", () => localStorage.setItem(setting.id, setting.value));
}

const last = localStorage.getItem("chat"), stored = await storedChats();
// A message may have been sent while those were read.
chats.push(...stored.filter((chat) => chat.id !== open.id).sort((a, b) => b.used - a.used));
openChat(open.messages.length ? open : chats.find((chat) => chat.id === last) ?? open);
