// The live picture of the budget and the expert cache.
import { $, ask, count, element } from "./common.js";

const BUSY_PERIOD = 250, IDLE_PERIOD = 1000, RATE_WINDOW = 2000, FRESH_TIME = 900; // milliseconds
const TALLEST_PICTURE = 340, LARGEST_CELL = 18; // pixels
const PLACES = ["on disk", "in RAM", "on the GPU", "in RAM and on the GPU"];
const POINTER_HINT = "A row for each layer, a column for each expert";

let samples = []; // the recent statuses, oldest first
const arrivals = new Map(); // when each expert was read, by its place in the picture

function size(bytes) {
  if (bytes >= 2 ** 30) return `${(bytes / 2 ** 30).toFixed(2)} GiB`;
  return `${(bytes / 2 ** 20).toFixed(bytes && bytes < 10 * 2 ** 20 ? 1 : 0)} MiB`;
}

function showRates(now) {
  const then = samples[0], seconds = (now.time - then.time) / 1000 || 1;
  const gain = (key) => now[key] - then[key];
  const selections = gain("expert_hits") + gain("expert_misses");
  $("speed").textContent = (gain("generated_tokens") / seconds).toFixed(1);
  $("disk").textContent = `${size(gain("bytes_read") / seconds)}/s`;
  $("hit-rate").textContent = selections ? `${((100 * gain("expert_hits")) / selections).toFixed(0)}%` : "–";
}

function budget(title, shade, use, status, resident) {
  const experts = Math.min((use.experts * status.expert_bytes) / (status.experts || 1), use.cache - use.state);
  const parts = [
    ["process", "Process", use.process], ["weights", "Dense weights", use.weights],
    ["scratch", "Scratch", use.scratch], ["state", "Conversations", use.state + use.prompt_cache],
    [shade, "Experts", experts],
  ];
  parts.push(["disk", "Free", Math.max(0, parts.reduce((left, part) => left - part[2], use.budget))]);
  const segments = parts.map(([name, , bytes]) => {
    const segment = element("div", name);
    segment.style.width = `${(100 * bytes) / use.budget}%`;
    return segment;
  });
  const keys = parts.map(([name, label, bytes]) => element("li", name, label, element("span", "", size(bytes))));
  const total = (resident ? `${size(resident)} in use of ` : "") + size(use.budget);
  return element("section", "", element("h2", "", title, element("span", "", total)),
    element("div", "bar", ...segments), element("ul", "legend", ...keys));
}

function drawCache(now, before) {
  const canvas = $("cache"), rows = now.cache.length, columns = now.cache[0].length;
  const scale = devicePixelRatio, width = Math.round(canvas.clientWidth * scale);
  const across = width / columns;
  const down = Math.max(1, Math.floor(Math.min(Math.max(across, 5 * scale), LARGEST_CELL * scale,
    (TALLEST_PICTURE * scale) / rows)));
  Object.assign(canvas, { width, height: down * rows });
  const pen = canvas.getContext("2d"), style = getComputedStyle(canvas);
  const [disk, ram, gpu, fresh] = ["disk", "ram", "gpu", "fresh"].map((name) => style.getPropertyValue(`--${name}`));
  const gap = (cell) => (cell >= 4 ? Math.round(scale) : 0);
  now.cache.forEach((layer, row) => {
    for (let column = 0; column < columns; column++) {
      const place = Number(layer[column]), key = row * columns + column;
      if (place & ~Number(before.cache[row]?.[column])) arrivals.set(key, now.time);
      const glow = place ? 1 - (now.time - (arrivals.get(key) ?? -Infinity)) / FRESH_TIME : 0;
      const left = Math.round(column * across), right = Math.round((column + 1) * across);
      pen.fillStyle = glow > 0 ? fresh : [disk, ram, gpu, gpu][place];
      pen.globalAlpha = glow > 0 ? 0.5 + glow / 2 : 1;
      pen.fillRect(left, row * down, Math.max(1, right - left - gap(across)), down - gap(down));
    }
  });
}

function showState(name, text) {
  Object.assign($("state"), { className: name, textContent: text });
}

function show(now) {
  const before = samples.at(-1) ?? now;
  samples = [...samples.filter((sample) => now.time - sample.time <= RATE_WINDOW), now];
  $("model").textContent = `${now.model} · context ${count(now.context)}`;
  if (now.running) showState("busy", `${now.running} running${now.waiting ? `, ${now.waiting} waiting` : ""}`);
  else showState("ready", "Ready");
  showRates(now);
  $("budgets").replaceChildren(budget("Memory", "ram", now.ram, now, now.memory_bytes),
    now.vram ? budget(now.vram.processor, "gpu", now.vram, now) : "");
  $("experts").hidden = !now.experts;
  $("gpu-key").hidden = !now.vram;
  $("cached").textContent = `${count(now.ram.experts)} of ${count(now.experts)} in RAM` +
    (now.vram ? `, ${count(now.vram.experts)} on the GPU` : "");
  if (now.experts) drawCache(now, before);
}

async function poll() {
  let busy = false;
  if (!document.hidden && !$("key-dialog").open) {
    try {
      const status = await (await ask("status")).json();
      show({ ...status, time: performance.now() });
      busy = status.running;
    } catch {
      showState("", "Not connected");
    }
  }
  setTimeout(poll, busy ? BUSY_PERIOD : IDLE_PERIOD);
}

$("cache").addEventListener("pointermove", ({ offsetX, offsetY, target }) => {
  const { cache } = samples.at(-1);
  const layer = Math.floor((offsetY / target.clientHeight) * cache.length);
  const expert = Math.floor((offsetX / target.clientWidth) * cache[0].length);
  const place = PLACES[cache[layer]?.[expert]];
  if (place) $("pointed").textContent = `Layer ${layer}, expert ${expert}: ${place}`;
});
$("cache").addEventListener("pointerleave", () => ($("pointed").textContent = POINTER_HINT));
$("pointed").textContent = POINTER_HINT;
poll();
