// Pages, sorts, filters and opens a table's rows. It works on the rows that are packed in the
// output, and asks the kernel, while there is one, for the others and for full records.
(() => {
  const make = (html) => document.createRange().createContextualFragment(html);
  const number = (count) => count.toLocaleString("en-US");

  async function unpack(text) {
    const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
    const lines = (await new Response(stream).text()).split("\n").map((line) => JSON.parse(line));
    const ranks = lines.pop();
    return lines.map(([position, html, groups, record, words], index) => {
      return { position, html, groups, record, words, ranks: ranks.map((all) => all[index]) };
    });
  }

  function select(rows, { sort, descending, group, search }) {
    const rank = (row) => (row.ranks[sort] === null ? 1e9 : row.ranks[sort] * (descending ? -1 : 1));
    return rows
      .filter((row) => (!group || row.groups.includes(group)) && row.words.includes(search))
      .sort((a, b) => rank(a) - rank(b) || a.position - b.position);
  }

  function clickable(element) {
    Object.assign(element, { tabIndex: 0, role: element.matches("th,tr") ? null : "button" });
  }

  async function start(root) {
    root.dataset.sheet = "";
    root.dataset.lmSuppressShortcuts = "true"; // JupyterLab would take the keys for itself
    const rows = await unpack(root.dataset.rows);
    const [total, size] = [Number(root.dataset.total), Number(root.dataset.size)];
    const state = { sort: Number(root.dataset.sort), descending: false, group: "", search: "" };
    const { tHead, tBodies: [body] } = root.querySelector(".lmm-sheet");
    const [filters, pager] = [".lmm-filters", ".lmm-pager"].map((name) => root.querySelector(name));
    const headers = [...tHead.rows[0].cells];
    const kernel = () => window.lmmagicTables?.get(root.dataset.table);
    const packed = (line) => rows.find((row) => row.position === Number(line.dataset.row));
    let [page, latest, count] = [0, 0, total];

    filters.prepend(make(`<span data-group="" class="lmm-all">All ${number(total)}</span> `));
    filters.append(make('<input type="search" placeholder="Search" aria-label="Search the rows">'));
    pager.innerHTML = `<small aria-live="polite"></small>
      <button data-turn="-1">‹ Previous</button><button data-turn="1">Next ›</button>`;
    [...headers, ...root.querySelectorAll("[data-group]")].forEach(clickable);
    const [place, previous, next] = pager.children;

    async function draw() {
      const turn = ++latest;
      const isPartial = rows.length < total;
      let reply;
      if (isPartial && kernel()) {
        place.textContent = "Waiting for the kernel…";
        reply = await kernel()({ action: "page", page, ...state });
        if (turn !== latest) return;
        if (reply.error) return void (place.textContent = reply.error);
      } else {
        const chosen = select(rows, state);
        const shown = chosen.slice(page * size, (page + 1) * size);
        reply = { html: shown.map((row) => row.html).join(""), count: chosen.length };
      }
      count = reply.count;
      body.innerHTML = reply.html;
      [...body.rows].forEach(clickable);
      headers.forEach((header, column) => {
        const direction = state.descending ? "descending" : "ascending";
        header.ariaSort = column === state.sort ? direction : null;
      });
      for (const choice of root.querySelectorAll("[data-group]")) {
        choice.ariaPressed = choice.dataset.group === state.group;
      }
      const last = Math.min((page + 1) * size, count);
      const span = count ? `Rows ${number(page * size + 1)}–${number(last)} of ${number(count)}` : "No rows";
      const kept = `the notebook keeps the ${number(rows.length)} of ${number(total)} that matter most`;
      const remarks = [span, isPartial && !kernel() && kept, count && "click a row to open it"];
      place.textContent = remarks.filter(Boolean).join(" · ");
      previous.disabled = page === 0;
      next.disabled = last >= count;
      previous.hidden = next.hidden = count <= size;
    }

    function change(changes) {
      Object.assign(state, changes);
      page = 0;
      draw();
    }

    async function toggle(line) {
      const isOpen = line.ariaExpanded === "true";
      line.ariaExpanded = !isOpen;
      if (isOpen) return line.nextElementSibling.remove();
      const opened = body.insertRow(line.sectionRowIndex + 1);
      opened.className = "lmm-opened";
      const cell = Object.assign(opened.insertCell(), { colSpan: headers.length });
      const area = cell.appendChild(document.createElement("div"));
      area.innerHTML = packed(line)?.record ?? "<small>Waiting for the kernel…</small>";
      const reply = await kernel()?.({ action: "open", row: Number(line.dataset.row) });
      if (reply) area.replaceChildren(reply.error ?? make(reply.html));
    }

    async function correct(form) {
      const line = form.closest(".lmm-opened").previousElementSibling;
      const output = form.querySelector("output");
      const fields = Object.fromEntries(new FormData(form));
      output.value = kernel() ? "Waiting for the kernel…" : "The kernel has gone.";
      const reply = await kernel()?.({ action: "correct", row: Number(line.dataset.row), fields });
      if (!reply) return;
      output.value = reply.error ?? reply.remark;
      if (reply.error) return;
      const row = packed(line);
      if (row) Object.assign(row, { html: reply.html, groups: [...row.groups, "corrected"] });
      line.innerHTML = reply.html.slice(reply.html.indexOf(">") + 1, -"</tr>".length);
      if (!filters.querySelector("[data-group=corrected]")) {
        filters.lastChild.before(make('<span data-group="corrected" class="lmm-all"></span> '));
      }
      const choice = filters.querySelector("[data-group=corrected]");
      (choice.firstElementChild ?? choice).textContent = `✎ ${number(reply.count)} corrected`;
      clickable(choice);
    }

    function act(target) {
      if (target.closest(".lmm-opened")) return false;
      const found = target.closest("[data-group],[data-turn],[data-row],.lmm-sheet th");
      const { group, turn, row } = found?.dataset ?? {};
      if (group !== undefined) change({ group: group === state.group ? "" : group });
      else if (row) toggle(found);
      else if (turn) {
        page = Math.max(0, Math.min(page + Number(turn), Math.ceil(count / size) - 1));
        draw();
      } else if (found) {
        const sort = headers.indexOf(found);
        change({ sort, descending: sort === state.sort && !state.descending });
      }
      return Boolean(found);
    }

    root.addEventListener("click", ({ target }) => {
      const selection = getSelection();
      const isSelecting = !selection.isCollapsed && target.closest("td")?.contains(selection.anchorNode);
      if (!isSelecting) act(target);
    });
    root.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.stopPropagation();
      if (!event.target.matches("input,textarea,button") && act(event.target)) event.preventDefault();
    });
    root.addEventListener("submit", (event) => {
      event.preventDefault();
      if (event.target.matches(".lmm-correction")) correct(event.target);
    });
    filters.addEventListener("input", ({ target }) => change({ search: target.value.toLowerCase() }));
    root.addEventListener("lmmagic-link", () => rows.length < total && change({}));
    draw();
  }

  const own = document.currentScript?.parentNode;
  const waiting = ".lmm[data-rows]:not([data-sheet])";
  (own?.matches(waiting) ? [own] : document.querySelectorAll(waiting)).forEach(start);
})();
