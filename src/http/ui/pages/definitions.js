// Exports the cluster's definitions as a file, and checks or imports such a file.

import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { count } from "../core/format.js";
import { selectField, textField } from "../parts/fields.js";
import { callout, card, heading, name } from "../parts/layout.js";
import { loadVhosts } from "../parts/list.js";
import { table } from "../parts/table.js";

const NOTES_SHOWN_MAX = 500;

const NOTE_COLUMNS = [
  { label: "Entry", kind: "main", cell: (note) => name(note.entry) },
  { label: "Reason", cell: (note) => name(note.reason) },
];

/** @type {(visit: import("../main.js").Visit) => import("../main.js").Page} */
export function definitionsPage(visit) {
  let [outcome, isBusy] = [null, false];

  const submitting = (work) => async (event) => {
    event.preventDefault();
    if (isBusy) return;

    const values = Object.fromEntries(new FormData(event.target, event.submitter));
    [outcome, isBusy] = [callout("info", "Working…"), true];
    visit.redraw();

    outcome = await work(["definitions", values.vhost].filter(Boolean), values).catch(failure);
    isBusy = false;
    visit.refresh();
  };

  function view(vhosts) {
    const scopes = [["", "The whole cluster"], ...vhosts.map((it) => [it, `Vhost ${it}`])];
    const exporting = h(
      "form",
      { onsubmit: submitting(download) },
      h("p", "The file has no messages. That of the whole cluster has the users' password hashes."),
      selectField("Export from", "vhost", scopes),
      h("footer", h("button.button.primary", "Download")),
    );
    const importing = h(
      "form",
      { onsubmit: submitting(upload) },
      h("p", "Takes an export from Warren or RabbitMQ. A file with a mistake is refused whole."),
      selectField("Import into", "vhost", scopes),
      textField("File", "file", { type: "file", accept: ".json,application/json", required: true }),
      h(
        "footer",
        h("button.button", { name: "dry_run", value: "true" }, "Check only"),
        h("button.button.primary", "Import"),
      ),
    );

    return [
      heading("Definitions", { note: "Vhosts, users, policies, exchanges, queues and bindings" }),
      h("div.columns", card("Export", exporting), card("Import", importing)),
      h("div.stack", { "aria-live": "polite" }, outcome),
    ];
  }

  return { title: "Definitions", isStill: true, load: loadVhosts, view };
}

async function download(path) {
  const text = JSON.stringify(await call("GET", path), null, 2);
  const link = document.createElement("a");

  link.href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  link.download = `warren-definitions-${new Date().toISOString().slice(0, 10)}.json`;
  link.click();
  URL.revokeObjectURL(link.href);
  return callout("good", `Exported as ${link.download}`);
}

async function upload(path, { file, dry_run }) {
  const report = await call("POST", path, { query: { dry_run }, body: file });
  const title = dry_run ? "The file can be imported. Nothing was changed." : "Imported.";

  return report
    ? [callout("warning", title, "These entries are left out."), notes("Skipped", report.skipped)]
    : callout("good", title);
}

function failure({ message, body }) {
  if (!body?.failed) return callout("critical", "That did not work", message);

  return [
    callout("critical", "Imported in part", "Import the same file again to complete it."),
    notes("Failed", body.failed),
    notes("Skipped", body.skipped),
  ];
}

function notes(title, all) {
  const shown = all.slice(0, NOTES_SHOWN_MAX);
  const rows = table(NOTE_COLUMNS, shown, (note) => note);
  const cut = shown.length < all.length && `The first ${shown.length} of ${count(all.length)}`;

  return all.length > 0 && card(title, rows, h("span.faint", cut));
}
