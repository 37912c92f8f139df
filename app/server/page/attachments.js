// Images for the next message: pasted, dropped or picked, and kept as data URLs.
import { $, button, element, warn } from "./common.js";
import { chosenModel, seesImages } from "./models.js";

// Every turn sends the chat's images again, and a photo as it comes would pass the body limit alone.
const LARGEST_FILE = 256 * 1024, LONGEST_SIDE = 1568;
const SENT_AS_THEY_ARE = ["image/png", "image/jpeg", "image/webp"];

let images = [];

export const picture = (url) => Object.assign(element("img", ""), { src: url, alt: "An attached image" });

function show() {
  $("attachments").replaceChildren(...images.map((url, i) => {
    const remove = button("remove", "×", () => (images.splice(i, 1), show()));
    return element("div", "", picture(url), Object.assign(remove, { ariaLabel: "Remove the image" }));
  }));
}

export function takeImages() {
  const taken = images;
  images = [];
  show();
  return taken;
}

export const hasImages = () => images.length > 0;

async function dataUrl(file) {
  const bitmap = await createImageBitmap(file);
  if (file.size <= LARGEST_FILE && SENT_AS_THEY_ARE.includes(file.type))
    return new Promise((resolve, reject) =>
      Object.assign(new FileReader(), { onload: ({ target }) => resolve(target.result), onerror: reject })
        .readAsDataURL(file));
  const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
  const pen = Object.assign(element("canvas", ""), { width, height }).getContext("2d");
  Object.assign(pen, { fillStyle: "white", imageSmoothingQuality: "high" }).fillRect(0, 0, width, height);
  pen.drawImage(bitmap, 0, 0, width, height);
  return pen.canvas.toDataURL("image/jpeg", 0.85);
}

async function attach(files) {
  warn("");
  try {
    if (!(await seesImages(chosenModel())))
      return warn(`${chosenModel()} reads only text. Pick a model that takes images.`);
  } catch (error) {
    return warn(error.message);
  }
  for (const file of files) {
    await dataUrl(file).then((url) => images.push(url),
      () => warn(`${file.name} is not an image that this browser reads. Use PNG, JPEG or WebP.`));
    show();
  }
}

addEventListener("paste", (event) => {
  const { files, types } = event.clipboardData;
  // An office program puts a picture of its text beside the text.
  if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
  event.preventDefault();
  attach([...files]);
});
addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  attach([...event.dataTransfer.files]);
});
$("attach").addEventListener("click", () => $("files").click());
$("files").addEventListener("change", ({ target }) => {
  attach([...target.files]);
  target.value = "";
});
