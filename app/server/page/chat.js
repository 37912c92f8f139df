import { $, ask, count, element } from "./common.js";

let history = [];
let running = null; // the AbortController of the reply that is being written

async function* chunksOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The connection was lost.");
    const events = (rest + value).split("\n\n");
    rest = events.pop();
    for (const event of events) {
      if (event === "data: [DONE]") return;
      if (event.startsWith("data: ")) yield JSON.parse(event.slice(6));
    }
  }
}

function requestBody(messages) {
  const body = { messages, stream: true, return_progress: true, stream_options: { include_usage: true } };
  if ($("system").value) body.messages = [{ role: "system", content: $("system").value }, ...messages];
  if ($("temperature").value) body.temperature = Number($("temperature").value);
  if ($("max-tokens").value) body.max_tokens = Number($("max-tokens").value);
  if ($("thinking").value) body.chat_template_kwargs = { enable_thinking: $("thinking").value === "on" };
  return JSON.stringify(body);
}

// Fenced code gets a box; all else is shown as the model wrote it.
function laidOut(text) {
  return text
    .split(/^```.*\n?/m)
    .map((piece, i) => (i % 2 ? element("pre", "", piece) : piece.replace(/^\n|\n+$/g, "")));
}

class Reply {
  message = { role: "assistant", content: "", reasoning_content: "" };
  thoughts = element("div", "");
  reasoning = element("details", "reasoning", element("summary", "", "Reasoning"), this.thoughts);
  content = element("div", "content");
  progress = element("progress", "");
  note = element("div", "note", "Waiting");
  view = element("div", "assistant", this.reasoning, this.content, this.progress, this.note);
  asked = performance.now();

  constructor() {
    this.reasoning.hidden = this.reasoning.open = true;
  }

  take({ error, prompt_progress, choices, usage }) {
    if (error) throw new Error(error.message);
    if (prompt_progress) this.showProgress(prompt_progress);
    if (usage) return this.showUsage(usage);
    const { delta, finish_reason } = choices[0];
    this.cut = finish_reason === "length";
    if (!delta.content && !delta.reasoning_content) return;
    this.begun ??= performance.now();
    this.end("");
    if (delta.reasoning_content) {
      this.reasoning.hidden = false;
      this.thoughts.textContent = this.message.reasoning_content += delta.reasoning_content;
    } else {
      if (!this.message.content) this.reasoning.open = false;
      this.content.replaceChildren(...laidOut((this.message.content += delta.content)));
    }
  }

  showProgress({ total, cache, processed }) {
    Object.assign(this.progress, { max: total, value: processed });
    this.note.textContent =
      `Reading the prompt: ${count(processed)} of ${count(total)} tokens, ${count(cache)} cached`;
  }

  showUsage({ prompt_tokens, completion_tokens, prompt_tokens_details: { cached_tokens } }) {
    const now = performance.now(), begun = this.begun ?? now;
    const speed = ((completion_tokens - 1) * 1000) / Math.max(now - begun, 1);
    this.end(
      `${count(prompt_tokens)} prompt tokens (${count(cached_tokens)} cached) in ` +
      `${((begun - this.asked) / 1000).toFixed(1)} s · ${count(completion_tokens)} tokens at ` +
      `${speed.toFixed(1)} a second${this.cut ? " · cut off at the limit" : ""}`);
  }

  end(note, failed = false) {
    this.progress.hidden = true;
    this.note.textContent = note;
    this.note.classList.toggle("error", failed);
  }
}

// Follows the reply down, unless the reader has scrolled up.
function following(change) {
  const log = $("log"), atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  change();
  if (atEnd) log.scrollTop = log.scrollHeight;
}

async function send(text) {
  const conversation = history, question = { role: "user", content: text }, reply = new Reply();
  $("log").append(element("div", "user", text), reply.view);
  $("log").scrollTop = $("log").scrollHeight;
  running = new AbortController();
  $("send").textContent = "Stop";
  try {
    const body = requestBody([...conversation, question]);
    const response = await ask("v1/chat/completions", { method: "POST", body, signal: running.signal });
    for await (const chunk of chunksOf(response)) following(() => reply.take(chunk));
  } catch (error) {
    const stopped = running.signal.aborted;
    following(() => reply.end(stopped ? "Stopped" : error.message, !stopped));
  }
  // A question that got nothing is left out of the conversation, so it can be asked again.
  if (reply.begun) conversation.push(question, reply.message);
  running = null;
  $("send").textContent = "Send";
}

function fitPrompt() {
  $("prompt").style.height = "auto";
  $("prompt").style.height = `${$("prompt").scrollHeight}px`;
}

$("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = $("prompt").value.trim();
  if (running) return running.abort();
  if (!text) return;
  $("prompt").value = "";
  fitPrompt();
  send(text);
});

$("prompt").addEventListener("input", fitPrompt);
$("prompt").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!running) $("composer").requestSubmit();
});

$("clear").addEventListener("click", () => {
  running?.abort();
  history = [];
  $("log").replaceChildren($("welcome"));
  $("prompt").focus();
});
