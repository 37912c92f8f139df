// A reply: its stream from the server, and its view. The message is what a chat keeps of it.
import { $, ask, count, element } from "./common.js";
import { markdown } from "./markdown.js";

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

function asSent({ role, content, reasoning_content, images }) {
  if (!images?.length) return { role, content, reasoning_content };
  const parts = images.map((url) => ({ type: "image_url", image_url: { url } }));
  return { role, content: content ? [...parts, { type: "text", text: content }] : parts };
}

const isEmpty = (message) => message?.role === "assistant" && !message.content && !message.reasoning_content;

function requestBody(model, earlier) {
  // A question that got nothing is left out, since many templates want the roles to alternate.
  const messages = earlier.filter((message, i) => !isEmpty(message) && !isEmpty(earlier[i + 1])).map(asSent);
  const body = { model, messages, stream: true, return_progress: true, stream_options: { include_usage: true } };
  if ($("system").value) messages.unshift({ role: "system", content: $("system").value });
  if ($("temperature").value) body.temperature = Number($("temperature").value);
  if ($("max-tokens").value) body.max_tokens = Number($("max-tokens").value);
  if ($("thinking").value) body.chat_template_kwargs = { enable_thinking: $("thinking").value === "on" };
  return body;
}

export class Reply {
  thoughts = element("div", "");
  reasoning = element("details", "reasoning", element("summary", "", "Reasoning"), this.thoughts);
  content = element("div", "content");
  progress = element("progress", "");
  note = element("span", "note");
  footer = element("div", "footer", this.note);
  view = element("div", "assistant", this.reasoning, this.content, this.progress, this.footer);

  constructor(message) {
    this.message = message;
    this.progress.hidden = true;
    this.draw();
  }

  draw() {
    const { content, reasoning_content, note, failed } = this.message;
    this.reasoning.hidden = !reasoning_content;
    // Open while there is nothing else to read, and from then on as the reader leaves it.
    if (!this.content.hasChildNodes()) this.reasoning.open = !content;
    this.thoughts.textContent = reasoning_content;
    this.content.replaceChildren(markdown(content));
    this.note.textContent = this.status ?? note;
    this.note.classList.toggle("error", Boolean(failed));
  }

  // Calls `changed` whenever there is more to draw. Never throws.
  async generate(model, earlier, signal, changed) {
    // What the note says if the page is closed before the end.
    Object.assign(this.message, { note: "Stopped" });
    Object.assign(this, { model, asked: performance.now(), status: `Waiting for ${model}` });
    this.progress.hidden = false;
    changed();
    try {
      const response = await ask("v1/chat/completions", requestBody(model, earlier), signal);
      this.asked = performance.now(); // the model may have had to load
      for await (const chunk of chunksOf(response)) {
        this.take(chunk);
        changed();
      }
    } catch (error) {
      if (!signal.aborted) Object.assign(this.message, { note: error.message, failed: true });
    }
    this.status = null;
    this.progress.hidden = true;
  }

  take({ error, prompt_progress, choices, usage }) {
    if (error) throw new Error(error.message);
    if (prompt_progress) this.takeProgress(prompt_progress);
    if (usage) return this.takeUsage(usage);
    const { delta, finish_reason } = choices[0];
    this.cut = finish_reason === "length";
    if (!delta.content && !delta.reasoning_content) return;
    this.begun ??= performance.now();
    this.status = "";
    this.progress.hidden = true;
    this.message.reasoning_content += delta.reasoning_content ?? "";
    this.message.content += delta.content ?? "";
  }

  takeProgress({ total, cache, processed }) {
    Object.assign(this.progress, { max: total, value: processed });
    this.status = `Reading the prompt: ${count(processed)} of ${count(total)} tokens, ${count(cache)} cached`;
  }

  takeUsage({ prompt_tokens, completion_tokens, prompt_tokens_details: { cached_tokens } }) {
    const now = performance.now(), begun = this.begun ?? now;
    const speed = ((completion_tokens - 1) * 1000) / Math.max(now - begun, 1);
    this.message.note =
      `${this.model} · ${count(prompt_tokens)} prompt tokens (${count(cached_tokens)} cached) in ` +
      `${((begun - this.asked) / 1000).toFixed(1)} s · ${count(completion_tokens)} tokens at ` +
      `${speed.toFixed(1)} a second${this.cut ? " · cut off at the limit" : ""}`;
  }
}
