// Makes a record's tokens clickable. It needs no kernel: the panels are packed in the record.
// What does need one is asked for by an event, which widget.js answers while the kernel lives.
(() => {
  const make = (html) => document.createRange().createContextualFragment(html);

  async function unpack(text) {
    const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
    return new Response(stream).json();
  }

  // JupyterLab keeps its shortcuts, such as Ctrl+S and Shift+Enter, but for the keys used here.
  function claimKey({ target, key, ctrlKey, metaKey, altKey, shiftKey }) {
    if (!target.closest?.(".lmm[data-ready]")) return;
    const isPlain = !(ctrlKey || metaKey || altKey || (shiftKey && key === "Enter"));
    const isUsed = /^(ArrowLeft|ArrowRight|Home|End|Enter|Escape| )$/.test(key);
    const isOurs = isPlain && (isUsed || target.matches("input,textarea"));
    // On the target itself, since a shortcut's selector may match it before any ancestor.
    target.toggleAttribute("data-lm-suppress-shortcuts", isOurs);
  }
  if (!window.lmmagicClaimKey) addEventListener("keydown", (window.lmmagicClaimKey = claimKey), true);

  async function inspect(root) {
    root.dataset.ready = "";
    const { holes, chosen, dock: frame, pick } = await unpack(root.dataset.packed);
    const dock = make(frame).firstChild;
    const part = (name) => dock.querySelector(`[data-part=${name}]`);
    const tokens = (prompt) => [...prompt.querySelectorAll("[data-at]")];
    const tokenAt = (at) => root.querySelector(`.lmm-prompt [data-at="${at}"]`);
    const status =
      root.querySelector("[data-status]") ?? root.appendChild(document.createElement("div"));
    let selected = null;

    function ask(request, area) {
      const changesRun = !["search", "controls"].includes(request.action);
      const answer = (html, isDone) => {
        area.replaceChildren(make(html));
        addPickButtons();
        if (changesRun) root.ariaBusy = !isDone;
        if (changesRun && isDone && html) delete document.body.dataset.lmmAsked;
      };
      if (changesRun && root.ariaBusy === "true") return;
      if (changesRun) document.body.dataset.lmmAsked = root.dataset.link;
      const detail = { request: { at: selected, ...request }, answer };
      root.dispatchEvent(new CustomEvent("lmmagic-ask", { bubbles: true, detail }));
    }

    function addPickButtons() {
      if (dock.matches("[data-blocked]")) return;
      for (const place of dock.querySelectorAll("[data-pick]:empty")) place.append(make(pick));
    }

    function select(at) {
      const [hole, step] = at?.split(".") ?? [];
      const isOtherHole = selected?.split(".")[0] !== hole;
      for (const old of root.querySelectorAll("[aria-current]")) old.ariaCurrent = null;
      selected = at;
      if (!at) return dock.remove();
      const token = tokenAt(at);
      const prompt = token.closest(".lmm-prompt");
      const anchor = prompt.nextElementSibling?.matches(".lmm-legend") ? prompt.nextSibling : prompt;
      if (anchor.nextSibling !== dock) anchor.after(dock);
      if (isOtherHole) {
        part("strip").innerHTML = holes[hole].strip;
        part("obstacle").textContent = holes[hole].obstacle;
        dock.toggleAttribute("data-blocked", Boolean(holes[hole].obstacle));
        dock.querySelector("[name=value]").value = holes[hole].text;
      }
      part("panel").innerHTML = holes[hole].panels[step];
      for (const name of ["found", "answer"]) part(name).replaceChildren();
      addPickButtons();
      token.ariaCurrent = "true";
      // A long hole has fewer bars than tokens.
      const distance = (bar) => Math.abs(bar.dataset.at.split(".")[1] - step);
      for (const strip of root.querySelectorAll(".lmm-strip")) {
        if (!strip.firstChild.dataset.at.startsWith(`${hole}.`)) continue;
        [...strip.children].sort((a, b) => distance(a) - distance(b))[0].ariaCurrent = "true";
      }
      reveal(token);
    }

    function reveal(element) {
      const prompt = element.closest(".lmm-prompt");
      const above = element.offsetTop - prompt.scrollTop;
      if (above < 0 || above > prompt.clientHeight - 24) prompt.scrollTop += above - 48;
    }

    function move(prompt, key) {
      const all = tokens(prompt);
      const now = all.indexOf(selected && tokenAt(selected));
      const index = { ArrowLeft: now - 1, ArrowRight: now + 1, Home: 0, End: all.length }[key];
      if (index === undefined) return false;
      select(all[Math.max(0, Math.min(index, all.length - 1))].dataset.at);
      return true;
    }

    const promptOf = (element) =>
      (dock.contains(element) ? tokenAt(selected) : element).closest(".lmm-prompt[tabindex]");

    function close(prompt) {
      select(null);
      prompt.focus({ preventScroll: true });
    }

    function leave() {
      document.activeElement.blur();
      root.closest(".jp-Cell")?.focus({ preventScroll: true });
    }

    root.addEventListener("click", ({ target }) => {
      // The tokens of one character lie within each other, and a click means the first.
      while (target.parentNode?.matches?.("[data-at]")) target = target.parentNode;
      const { at, key, pick, show } = target.closest("[data-at],[data-key],[data-pick],[data-show]")
        ?.dataset ?? {};
      const { option, hole } = target.closest("[data-option]")?.dataset ?? {};
      if (hole) ask({ action: "edit", at: `${hole}.0`, fields: { value: option } }, status);
      else if (at) {
        select(at);
        promptOf(tokenAt(at)).focus({ preventScroll: true });
      } else if (key === "Escape") close(promptOf(target));
      else if (key) move(promptOf(target), key);
      else if (pick) ask({ action: "pick", tokens: pick.split(",").map(Number) }, part("answer"));
      else if (show) ask({ action: "show", run: Number(show) }, status);
    });

    root.addEventListener("keydown", (event) => {
      if (!event.target.matches("[data-lm-suppress-shortcuts]")) return;
      event.stopPropagation();
      if (event.key === "Escape") return selected ? close(promptOf(dock)) : leave();
      const prompt = !event.target.matches("input,textarea") && promptOf(event.target);
      if (!prompt) return;
      if (move(prompt, event.key)) event.preventDefault();
      // The button that had the focus may have gone with its panel.
      if (!root.contains(document.activeElement)) prompt.focus({ preventScroll: true });
    });

    root.addEventListener("submit", (event) => {
      event.preventDefault();
      const form = event.target;
      const { action } = form.dataset;
      const area = { search: part("found"), edit: part("answer") }[action] ?? status;
      ask({ action, fields: Object.fromEntries(new FormData(form)) }, area);
    });

    const controls = root.querySelector("[data-controls]");
    controls?.parentNode.addEventListener("toggle", () => {
      if (!controls.firstChild) ask({ action: "controls" }, controls);
    });

    for (const prompt of root.querySelectorAll(".lmm-prompt:has([data-at])")) {
      const ariaLabel = "The prompt. The arrow keys move from token to token.";
      Object.assign(prompt, { tabIndex: 0, role: "group", ariaLabel });
    }
    // A long prompt scrolls, and begins at its first hole.
    const first = root.querySelector(".lmm-prompt .lmm-hole");
    if (first) reveal(first);
    for (const place of root.querySelectorAll("[data-option]")) {
      const { option, hole } = place.dataset;
      if (hole in chosen && option !== chosen[hole]) place.append(make(pick));
    }
    select(root.querySelector("[data-start]")?.dataset.start ?? null);
    // A new run replaces the record that asked for it, and the focus must not get lost with that.
    if (root.dataset.link && document.body.dataset.lmmAsked === root.dataset.link) {
      delete document.body.dataset.lmmAsked;
      const isTyping = document.activeElement?.matches("input,textarea,[contenteditable]");
      if (!isTyping) root.querySelector(".lmm-prompt")?.focus({ preventScroll: true });
    }
    root.dispatchEvent(new CustomEvent("lmmagic-ready", { bubbles: true }));
  }

  const own = document.currentScript?.parentNode;
  const waiting = ".lmm[data-packed]:not([data-ready])";
  (own?.matches(waiting) ? [own] : document.querySelectorAll(waiting)).forEach(inspect);
})();
