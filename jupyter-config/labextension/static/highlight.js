// Highlights our cells. Python's parser loses its way at a `where`, so every token is marked here.

const HEADER = /^(?:\s*#.*\n)*\s*(%%(?:lmql|assert))(?!\S)(.*)/d;
const TOKEN = new RegExp(
  [
    String.raw`(?<comment>#[^\n]*)`,
    String.raw`(?<string>[rRbBfF]{0,2}(?:${[
      String.raw`(?<quote>"""|'{3})(?:\\.|[^\\])*?(?:\k<quote>|$)`,
      String.raw`"(?:\\.|[^\\"\n])*"?`,
      String.raw`'(?:\\.|[^\\'\n])*'?`,
    ].join("|")}))`,
    String.raw`(?<word>[\p{L}_][\p{L}\p{N}_]*)`,
    String.raw`(?<number>\d[\w.]*)`,
    String.raw`(?<symbol>[-+*/%<>=!&|^~@]+)`,
    String.raw`(?<plain>\S)`,
  ].join("|"),
  "gsu",
);
const TEMPLATE = new RegExp(
  [
    String.raw`\[\[|\{\{`,
    String.raw`(?<role>\{\s*:\s*\w+\s*\})`,
    String.raw`(?<placeholder>\{(?:[^{}]|\{[^{}]*\})+\})`,
    String.raw`(?<hole>\[(?:@[^\]\s]+\s+)*(?<name>[\p{L}_][\p{L}\p{N}_]*)\s*(?::(?:[^[\]]|\[[^\]]*\])*)?\])`,
  ].join("|"),
  "gu",
);
const among = (words) => new Set(words.split(" "));
const KEYWORDS = among(
  "and as assert async await break class continue def del elif else except False finally for " +
    "from global if import in is lambda None not or pass raise return True try while with yield",
);
const CLAUSES = among("where distribution distribute");
const STATEMENTS = among("suggest argmax sample beam beam_search beam_sample beam_var var best_k vote smc");
const OPERATORS = among(
  "STOPS_AT STOPS_BEFORE INT REGEX STARTS_WITH ESCAPED ERASE TOKENS WORDS SENTENCES len",
);

/** The cell's marks, each as [from, to, kind]. */
function marks(text) {
  const header = HEADER.exec(text);
  if (!header) return [];
  const found = [[...header.indices[1], "keyword"]];
  const add = (from, match, kind) => found.push([from, from + match[0].length, kind]);
  for (const option of header[2].matchAll(/\S+/g)) {
    add(header.indices[2][0] + option.index, option, option[0][0] === "-" ? "operator" : "plain");
  }
  const holes = new Set();
  const names = [];
  let depth = 0;
  let promptEnd = 0;
  TOKEN.lastIndex = header[0].length;
  for (const token of text.matchAll(TOKEN)) {
    const { string, word, plain } = token.groups;
    const before = text.slice(text.lastIndexOf("\n", token.index - 1) + 1, token.index).trim();
    const end = token.index + token[0].length;
    if (plain) depth = Math.max(depth + "([{".includes(plain) - ")]}".includes(plain), 0);
    if (word) {
      const isOurs = CLAUSES.has(word) || (!depth && !before && STATEMENTS.has(word));
      const isVariable = before.endsWith(".") || /^\s*=(?!=)/.test(text.slice(end, end + 20));
      if (KEYWORDS.has(word) || (isOurs && !isVariable)) add(token.index, token, "keyword");
      else names.push(token);
      continue;
    }
    const kinds = ["comment", "string", "number", "symbol", "plain"];
    add(token.index, token, kinds.find((kind) => token.groups[kind]));
    // Only a string that stands as a statement is a prompt. "[a-z]" in a clause is not a hole.
    const startsStatement = !before || before.endsWith(":") || STATEMENTS.has(before.split("(")[0]);
    if (!string || depth || !(startsStatement || !text.slice(promptEnd, token.index).trim())) continue;
    promptEnd = end;
    for (const part of string.matchAll(TEMPLATE)) {
      const kind = ["role", "placeholder", "hole"].find((name) => part.groups[name]);
      if (kind) add(token.index + part.index, part, kind);
      if (kind === "hole") holes.add(part.groups.name);
    }
  }
  for (const name of names) {
    add(name.index, name, holes.has(name[0]) ? "name" : OPERATORS.has(name[0]) ? "operator" : "plain");
  }
  return found;
}

const themed = (name) => ({ color: `var(--jp-mirror-editor-${name}-color)` });
const ink = (hue) => `color-mix(in srgb, ${hue} 72%, var(--jp-content-font-color0))`;
const pill = (background) => ({ background, borderRadius: "3px" });
const STYLES = {
  hole: { color: ink("#3b82f6"), fontWeight: "bold", ...pill("rgba(59, 130, 246, 0.18)") },
  name: { color: ink("#3b82f6"), fontWeight: "bold" },
  placeholder: { color: "var(--jp-content-font-color1)", ...pill("rgba(128, 128, 128, 0.2)") },
  role: { color: ink("#a064f0"), fontWeight: "bold", fontStyle: "italic" },
  keyword: { ...themed("keyword"), fontWeight: "bold" },
  operator: themed("builtin"),
  comment: themed("comment"),
  string: themed("string"),
  number: themed("number"),
  symbol: themed("operator"),
  plain: themed("variable"),
};

export function plugin(lab, { Decoration, EditorView }, { Prec }) {
  const decorations = EditorView.decorations.compute(["doc"], ({ doc }) => {
    const isOurs = HEADER.test(doc.sliceString(0, 2000)); // the editor may hold a large file
    const ranges = marks(isOurs ? doc.toString() : "").map(([from, to, kind]) =>
      Decoration.mark({ class: `cm-lmmagic-${kind}` }).range(from, to),
    );
    return Decoration.set(ranges, true);
  });
  const rules = Object.entries(STYLES).map(([kind, style]) => [`.cm-lmmagic-${kind}`, style]);
  // The highest precedence makes our spans the innermost, so that their colours win.
  const extension = [Prec.highest(decorations), EditorView.baseTheme(Object.fromEntries(rules))];
  return {
    id: "lmmagic:highlighting",
    autoStart: true,
    requires: [lab.IEditorExtensionRegistry],
    activate(app, registry) {
      registry.addExtension({
        name: "lmmagic:highlighting",
        factory: () => lab.EditorExtensionRegistry.createImmutableExtension(extension),
      });
    },
  };
}
