// Vhosts, with their totals. An administrator adds, changes and deletes them.

import { call, refuseIfTaken } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, counted, rate } from "../core/format.js";
import { address } from "../core/router.js";
import { hasRole } from "../core/session.js";
import { openForm, toast } from "../parts/dialog.js";
import { selectField, textField } from "../parts/fields.js";
import { badge, button, empty, heading, inline, name } from "../parts/layout.js";
import { createList } from "../parts/list.js";
import { figure } from "../parts/table.js";

const FIGURES = [
  figure("Ready", "messages_ready", count),
  figure("Unacked", "messages_unacknowledged", count),
  figure("Publish", "message_stats.publish_details.rate", rate),
  figure("Deliver", "message_stats.deliver_get_details.rate", rate),
];

/** @type {(visit: import("../main.js").Visit) => import("../main.js").Page} */
export function vhostsPage(visit) {
  const mayChange = hasRole("administrator");
  const controls = (vhost) => [
    button("Edit", () => openVhostForm(visit, vhost), { kind: "quiet" }),
    button("Delete", () => remove(visit, vhost), { kind: "quiet" }),
  ];

  const list = createList(visit, {
    path: () => ["vhosts"],
    fields: ["name", "description", "tags", "default_queue_type", ...FIGURES.map((it) => it.sort)],
    columns: [
      { label: "Name", kind: "main", sort: "name", cell: title },
      { label: "Tags", cell: (it) => inline(it.tags.map((tag) => badge(tag))) },
      { label: "Default queue type", cell: (it) => it.default_queue_type },
      ...FIGURES,
      mayChange && { label: "Actions", kind: "controls", cell: controls },
    ],
    keyOf: (vhost) => vhost.name,
    whenEmpty: () => empty("No vhosts", !mayChange && "You have no permissions in any vhost."),
  });

  const view = (page) => [
    heading("Vhosts", {
      note: counted(page.total_count, "vhost"),
      actions: mayChange && button("Add vhost", () => openVhostForm(visit), { kind: "primary" }),
    }),
    list.toolbar("Filter by name"),
    h("div.card", list.view(page)),
  ];

  return { title: "Vhosts", load: list.load, view };
}

function title(vhost) {
  const href = address(["queues"], { vhost: vhost.name });
  return [h("a", { href }, name(vhost.name)), h("small", name(vhost.description))];
}

function openVhostForm(visit, old) {
  openForm({
    title: old ? "Edit vhost" : "Add vhost",
    action: "Save",
    body: () => [
      textField("Name", "name", { required: true, value: old?.name, disabled: Boolean(old) }),
      textField("Description", "description", { value: old?.description }),
      textField("Tags", "tags", { value: old?.tags.join(", "), hint: "With commas between them." }),
      selectField("Default queue type", "default_queue_type", ["classic", "quorum"], {
        value: old?.default_queue_type,
      }),
    ],
    async submit({ name = old.name, ...body }) {
      if (!old) await refuseIfTaken(["vhosts"], name);

      await call("PUT", ["vhosts", name], { body });
      toast("Vhost saved");
      visit.refresh();
    },
  });
}

function remove(visit, vhost) {
  openForm({
    title: "Delete vhost",
    isDangerous: true,
    body: () => [
      h(
        "p",
        h("b", name(vhost.name)),
        " will be lost for good, with all its queues, messages, exchanges and policies.",
      ),
      textField("Type its name to confirm", "typed", { required: true }),
    ],
    async submit({ typed }) {
      if (typed !== vhost.name) throw new Error("That is not its name.");

      await call("DELETE", ["vhosts", vhost.name]);
      toast("Vhost deleted");
      visit.refresh();
    },
  });
}
