// The model picker.
import { $, ask, element } from "./common.js";

let wanted = localStorage.getItem("model"); // which the list may not have, or not yet

export const chosenModel = () => $("model").value;

export function chooseModel(name) {
  wanted = name ?? wanted;
  if ([...$("model").options].some((option) => option.value === wanted)) $("model").value = wanted;
}

export async function listModels() {
  const { models } = await (await ask("api/tags")).json();
  const names = models.filter((model) => model.capabilities.includes("completion")).map((model) => model.name);
  if (names.join("\n") === [...$("model").options].map((option) => option.value).join("\n")) return;
  $("model").replaceChildren(...names.map((name) => Object.assign(element("option", "", name), { value: name })));
  chooseModel();
}

export async function seesImages(model) {
  return (await (await ask("api/show", { model })).json()).capabilities.includes("vision");
}

$("model").addEventListener("change", () => localStorage.setItem("model", (wanted = chosenModel())));
// Another may have been pulled meanwhile.
addEventListener("focus", () => listModels().catch(() => {}));
