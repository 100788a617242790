// Connects records to the kernel. A record is found by its key, whether the widget's view shows it
// or a plain HTML output does, so a notebook never has to save a reference to a widget.
//
// The kernel's state is the truth. When it has moved on from the run that a cell's output holds, its
// record is drawn over that output, in every page that is open. The output itself never changes.

const make = (html) => document.createRange().createContextualFragment(html);

function addStyle(parent, text) {
  const style = Object.assign(document.createElement("style"), { textContent: text });
  parent.append(style);
  return style;
}

function initialize({ model }) {
  if (!model.get("explores")) return;
  const record = `.lmm[data-link="${model.get("key")}"]`;
  const outputs = () => document.querySelectorAll(`${record}:not(.lmm-widget *)`);
  const waiting = new Map();
  // The tools appear once the kernel answers, so that restored state shows no dead buttons.
  const style = addStyle(document.head, `${record} { --offline: none; --connecting: block; }`);
  let isLive = false;

  function draw() {
    if (!isLive || !model.get("html") || document.querySelector(`.lmm-widget ${record}`)) return;
    for (const old of outputs()) {
      if (Number(old.dataset.version) === model.get("version")) continue;
      const fresh = make(model.get("html"));
      fresh.firstChild.output = old.output ?? old;
      old.replaceWith(fresh);
    }
  }

  function forward({ target, detail }) {
    if (!target.matches(record)) return;
    const id = Math.random();
    waiting.set(id, detail.answer);
    detail.answer("<small>Waiting for the kernel…</small>", false);
    model.send({ ...detail.request, id, version: Number(target.dataset.version) });
  }

  function stop() {
    isLive = false;
    style.remove();
    for (const answer of waiting.values()) answer("", true);
    for (const shown of outputs()) {
      if (shown.output) shown.replaceWith(shown.output);
    }
    model.widget_manager?.kernel?.disposed?.disconnect(stop);
    document.removeEventListener("lmmagic-ask", forward);
    document.removeEventListener("lmmagic-ready", draw);
  }

  model.on("msg:custom", ({ id, html, done }) => {
    if (!isLive && style.isConnected) {
      isLive = true;
      style.textContent = `${record} { --offline: none; --live: block; }`;
      draw();
    }
    waiting.get(id)?.(html, done);
    if (done) waiting.delete(id);
  });
  model.on("change:html", draw);
  model.on("comm_live_update", stop); // the kernel restarted
  model.widget_manager?.kernel?.disposed?.connect(stop);
  document.addEventListener("lmmagic-ask", forward);
  document.addEventListener("lmmagic-ready", draw); // an output may be rendered late, or again
  setTimeout(() => model.send({ action: "hello" }));
  return stop;
}

function render({ model, el }) {
  function draw() {
    el.replaceChildren(make(model.get("html")));
    // A cell also leaves the record as HTML, for when this view cannot be shown.
    addStyle(el, `.lmm[data-link="${model.get("key")}"]:not(.lmm-widget *) { display: none; }`);
  }
  el.classList.add("lmm-widget");
  model.on("change:html", draw);
  draw();
}

export default { initialize, render };
