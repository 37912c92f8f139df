// The Markdown that models write, as elements. HTML, links and images stay the text that they are,
// so nothing in a reply can run, load or lead anywhere.
import { element } from "./common.js";

const FENCE = /^(\s*)(`{3,}(?=[^`]*$)|~{3,})/;
const HEADING = /^(#{1,6}) +(.*)/;
const RULE = /^ {0,3}(?:-{3,}|\*{3,}|_{3,})\s*$/;
const ITEM = /^ {0,3}(?:[-*+]|(\d{1,9})[.)]) +/;
const QUOTE = /^ {0,3}> ?/;
const SPAN = /(?<!`)(`{1,3})(?!`)(.{1,999}?)(?<!`)\1(?!`)|\*\*(?=\S)(.{1,999}?)(?<=\S)\*\*(?!\*)|(?<![\w*])\*(?=[^\s*])([^*\n]{1,999})(?<=\S)\*(?!\w)/g;
const DEEPEST = 8, WIDEST = 64; // lists and quotes within each other, and a table's columns

function spans(text) {
  const holder = new DocumentFragment();
  let at = 0;
  for (const { 0: whole, 2: code, 3: strong, 4: emphasis, index } of text.matchAll(SPAN)) {
    holder.append(text.slice(at, index),
      code ? element("code", "", code) : element(strong ? "strong" : "em", "", spans(strong ?? emphasis)));
    at = index + whole.length;
  }
  holder.append(text.slice(at));
  return holder;
}

function cells(line) {
  const bare = line.trim().replace(/^\|/, "").replace(/(?<!\\)\|$/, "");
  return bare.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

// The columns' alignments, if a table begins at that line.
function columnsAt(lines, at) {
  if (!lines[at].includes("|") || !lines[at + 1]?.includes("|")) return null;
  const marks = cells(lines[at + 1]);
  if (marks.length > WIDEST || marks.length !== cells(lines[at]).length) return null;
  if (!marks.every((mark) => /^:?-+:?$/.test(mark))) return null;
  return marks.map((mark) => (!mark.endsWith(":") ? "" : mark.startsWith(":") ? "center" : "right"));
}

// The first line from `at` on that does not go on the block.
function endOf(lines, at, goesOn) {
  while (at < lines.length && goesOn(lines[at], at)) at++;
  return at;
}

const indentOf = (line) => line.length - line.trimStart().length;
const outdent = (line, most) => line.slice(Math.min(most, indentOf(line)));

// Each of these returns its element and the line after it, or nothing if no such block begins there.

function code(lines, at) {
  const [, indent, fence] = FENCE.exec(lines[at]) ?? [];
  if (!fence) return;
  const closes = (line) => line.trim().startsWith(fence) && !line.trim().replaceAll(fence[0], "");
  const end = endOf(lines, at + 1, (line) => !closes(line));
  const text = lines.slice(at + 1, end).map((line) => outdent(line, indent.length)).join("\n");
  return [element("pre", "", text), end + 1];
}

function heading(lines, at) {
  const [, marks, text] = HEADING.exec(lines[at]) ?? [];
  if (marks) return [element(`h${Math.min(marks.length + 2, 6)}`, "", spans(text)), at + 1];
}

function rule(lines, at) {
  if (RULE.test(lines[at])) return [element("hr", ""), at + 1];
}

function table(lines, at) {
  const columns = columnsAt(lines, at);
  if (!columns) return;
  // Cells past the last column go into it, so that no text is lost.
  const row = (tag, texts) => element("tr", "", ...columns.map((alignment, i) =>
    element(tag, alignment, spans(i + 1 < columns.length ? texts[i] ?? "" : texts.slice(i).join(" | ")))));
  const end = endOf(lines, at + 2, (line) => line.includes("|")), body = element("tbody", "");
  for (const line of lines.slice(at + 2, end)) body.append(row("td", cells(line)));
  const head = element("thead", "", row("th", cells(lines[at])));
  return [element("div", "table", element("table", "", head, body)), end];
}

function quote(lines, at, depth) {
  if (depth >= DEEPEST || !QUOTE.test(lines[at])) return;
  const end = endOf(lines, at, (line) => QUOTE.test(line));
  const inner = lines.slice(at, end).map((line) => line.replace(QUOTE, ""));
  return [element("blockquote", "", blocks(inner, depth + 1)), end];
}

function list(lines, at, depth) {
  const first = depth < DEEPEST && ITEM.exec(lines[at]);
  if (!first) return;
  const made = element(first[1] ? "ol" : "ul", ""), margin = indentOf(lines[at]);
  for (let mark; (mark = ITEM.exec(lines[at] ?? "")) && !mark[1] === !first[1]; ) {
    const end = endOf(lines, at + 1, (line) => !line.trim() || indentOf(line) > margin);
    const rest = lines.slice(at + 1, end).map((line) => outdent(line, mark[0].length));
    const item = element("li", "", blocks([lines[at].slice(mark[0].length), ...rest], depth + 1));
    if (mark[1]) item.value = mark[1];
    made.append(item);
    at = end;
  }
  return [made, at];
}

function paragraph(lines, at) {
  const goesOn = (line, i) =>
    line.trim() && ![FENCE, HEADING, RULE, ITEM, QUOTE].some((start) => start.test(line)) && !columnsAt(lines, i);
  const end = endOf(lines, at + 1, goesOn);
  return [element("p", "", spans(lines.slice(at, end).join("\n"))), end];
}

function blocks(lines, depth) {
  const holder = new DocumentFragment();
  for (let at = 0; (at = endOf(lines, at, (line) => !line.trim())) < lines.length; ) {
    let found;
    for (const kind of [code, heading, rule, table, quote, list, paragraph]) found ??= kind(lines, at, depth);
    holder.append(found[0]);
    at = found[1];
  }
  return holder;
}

export const markdown = (text) => blocks(text.split(/\r?\n/), 0);
