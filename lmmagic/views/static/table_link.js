// Lets the table that has this model's key ask the kernel, for as long as the kernel answers.

function initialize({ model }) {
  const key = model.get("key");
  const links = (window.lmmagicTables ??= new Map());
  const waiting = new Map();
  const disposed = model.widget_manager?.kernel?.disposed;

  const ask = (request) =>
    new Promise((resolve) => {
      const id = Math.random();
      waiting.set(id, resolve);
      model.send({ ...request, id });
    });

  function announce() {
    for (const table of document.querySelectorAll(`.lmm[data-table="${key}"]`)) {
      table.dispatchEvent(new Event("lmmagic-link"));
    }
  }

  function stop() {
    disposed?.disconnect(stop);
    if (links.delete(key)) announce();
  }

  model.on("msg:custom", (reply) => {
    waiting.get(reply.id)?.(reply);
    waiting.delete(reply.id);
  });
  model.on("comm_live_update", stop); // the kernel restarted
  disposed?.connect(stop);
  setTimeout(async () => {
    await ask({ action: "hello" });
    links.set(key, ask);
    announce();
  });
  return stop;
}

export default { initialize };
