// The live picture of the budget, the expert cache and the loaded models.
import { $, ask, button, count, element, warn } from "./common.js";
import { chosenModel, listModels } from "./models.js";

const BUSY_PERIOD = 250, IDLE_PERIOD = 1000, RATE_WINDOW = 2000, FRESH_TIME = 900; // milliseconds
const TALLEST_PICTURE = 340, LARGEST_CELL = 18; // pixels
const PLACES = ["on disk", "in RAM", "on the GPU", "in RAM and on the GPU"];
const POINTER_HINT = "A row for each layer; amber experts were just read";

let samples = []; // the recent statuses of one model since it was loaded, oldest first
let listed = false; // the picker has the server's models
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
    ["scratch", "Scratch", use.scratch], ["state", "Conversations", use.state],
    ...(use.prompt_cache ? [["prompts", "Prompt cache", use.cached_prompts]] : []),
    [shade, "Experts", experts],
    ...(use.other_models ? [["others", "Other models", use.other_models]] : []),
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

const row = (...cells) => element("tr", "", ...cells.map((cell) => element("td", "", cell)));

// An expert counts for the fastest tier that holds it, as a pick of it does.
function showTiers(now) {
  const held = [0, 0, 0, 0], picks = now.expert_hits + now.expert_misses;
  for (const layer of now.cache) for (const place of layer) held[place]++;
  const onGpu = held[2] + held[3];
  const tiers = [
    ...(now.vram ? [["gpu", "GPU", onGpu, now.vram_hits]] : []),
    ["ram", "RAM", held[1], now.expert_hits - now.vram_hits],
    ["disk", "Disk only", now.experts - onGpu - held[1], now.expert_misses],
  ];
  $("tiers").replaceChildren(...tiers.map(([shade, name, experts, served]) =>
    row(element("span", `key ${shade}`, name), count(experts), size((experts * now.expert_bytes) / now.experts),
      picks ? `${((100 * served) / picks).toFixed(0)}%` : "–")));
  $("cached").textContent = `${count(now.ram.experts)} of ${count(now.experts)} in RAM` +
    (now.vram ? `, ${count(now.vram.experts)} on the GPU` : "");
}

function showLoaded(loaded) {
  const unload = (model) => ask("api/generate", { model, keep_alive: 0 }).catch((error) => warn(error.message));
  const rows = $("loaded").rows, names = loaded.map(({ model }) => model);
  $("models").hidden = !loaded.length;
  // A button that was replaced between press and release would get no click.
  if (names.join("\n") !== [...rows].map((each) => each.cells[0].textContent).join("\n"))
    $("loaded").replaceChildren(...names.map((name) => row(name, "", button("unload", "Unload", () => unload(name)))));
  loaded.forEach(({ ram, vram }, i) => {
    rows[i].cells[1].textContent = size(ram) + (vram ? ` + ${size(vram)} on the GPU` : "");
  });
}

function showState(name, text) {
  Object.assign($("state"), { className: name, textContent: text });
}

function showUnloaded() {
  samples = [];
  for (const id of ["speed", "disk", "hit-rate"]) $(id).textContent = "–";
  $("context").textContent = "";
  $("budgets").replaceChildren();
  $("experts").hidden = true;
  showState("unloaded", chosenModel() ? "Loads with the next message" : "No model to chat with");
}

function show(now) {
  showLoaded(now.loaded);
  if (!now.ram) return showUnloaded();
  if (now.model !== samples.at(-1)?.model || now.bytes_read < samples.at(-1).bytes_read) {
    samples = [];
    arrivals.clear();
  }
  const before = samples.at(-1) ?? now;
  samples = [...samples.filter((sample) => now.time - sample.time <= RATE_WINDOW), now];
  $("context").textContent = `context ${count(now.context)}`;
  if (now.running) showState("busy", `${now.running} running${now.waiting ? `, ${now.waiting} waiting` : ""}`);
  else showState("ready", "Ready");
  showRates(now);
  $("budgets").replaceChildren(budget("Memory", "ram", now.ram, now, now.memory_bytes),
    now.vram ? budget(now.vram.processor, "gpu", now.vram, now) : "");
  $("experts").hidden = !now.experts;
  if (!now.experts) return;
  showTiers(now);
  drawCache(now, before);
}

// True if the model is at work.
async function update() {
  try {
    if (!listed) await listModels();
    const model = chosenModel();
    listed = Boolean(model);
    const status = await (await ask(model ? `status/${encodeURIComponent(model)}` : "status")).json();
    if (model === chosenModel()) show({ ...status, time: performance.now() });
    return status.running;
  } catch {
    listed = false; // it may come back with other models
    showState("", "Not connected");
  }
}

async function poll() {
  const busy = !document.hidden && !$("key-dialog").open && (await update());
  setTimeout(poll, busy ? BUSY_PERIOD : IDLE_PERIOD);
}

$("model").addEventListener("change", update);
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
