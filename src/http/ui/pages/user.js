// One user, and what it may do in each vhost.

import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { go } from "../core/router.js";
import { currentUser } from "../core/session.js";
import { confirmFirst, openForm, toast } from "../parts/dialog.js";
import { selectField, textField } from "../parts/fields.js";
import { badge, button, card, empty, heading, inline, name } from "../parts/layout.js";
import { loadVhosts } from "../parts/list.js";
import { table } from "../parts/table.js";
import { openUserForm } from "./users.js";

/** `ends` tell a user's permissions apart, and `rights` are their patterns. */
const KINDS = [
  {
    collection: "permissions",
    noun: "permission",
    title: "Permissions",
    ends: ["vhost"],
    rights: ["configure", "write", "read"],
    help: "Each is a regular expression for the names of queues and exchanges. Empty allows none.",
    emptyText: "This user can't connect until it has a permission in some vhost.",
  },
  {
    collection: "topic-permissions",
    noun: "topic permission",
    title: "Topic permissions",
    ends: ["vhost", "exchange"],
    rights: ["write", "read"],
    help: "Each is a regular expression for the routing keys on that topic exchange.",
    emptyText: "This user may use any routing key.",
  },
];

/** @type {(visit: import("../main.js").Visit) => import("../main.js").Page} */
export function userPage(visit) {
  const [user] = visit.names;
  const path = ["users", user];

  const load = (read) =>
    Promise.all([
      read.one(path),
      loadVhosts(read),
      ...KINDS.map((it) => read.all([...path, it.collection], [...it.ends, ...it.rights])),
    ]);

  function view([account, vhosts, ...lists]) {
    const note = inline(
      account.tags.map((tag) => badge(tag)),
      account.tags.length === 0 && "No tags: messaging only",
      !account.password_hash && badge("no password", "warning"),
    );
    const actions = [
      button("Edit", () => openUserForm(visit, account)),
      button("Delete", remove, { kind: "danger" }),
    ];

    return [
      heading(user, { section: "users", note, actions }),
      KINDS.map((kind, index) => permissionsCard(kind, lists[index], vhosts)),
    ];
  }

  function permissionsCard(kind, rows, vhosts) {
    const pattern = (text) => (text ? h("code", name(text)) : h("span.faint", "nothing"));
    const controls = (row) => [
      button("Edit", () => edit(kind, vhosts, row), { kind: "quiet" }),
      button("Remove", () => revoke(kind, row), { kind: "quiet" }),
    ];
    const columns = [
      ...kind.ends.map((end) => ({ label: label(end), kind: "main", cell: (it) => name(it[end]) })),
      ...kind.rights.map((right) => ({ label: label(right), cell: (it) => pattern(it[right]) })),
      { label: "Actions", kind: "controls", cell: controls },
    ];

    return card(
      kind.title,
      rows.length > 0
        ? table(columns, rows, (it) => [it.vhost, it.exchange])
        : empty(`No ${kind.noun}s`, kind.emptyText),
      button(`Set ${kind.noun}`, () => edit(kind, vhosts)),
    );
  }

  function edit(kind, vhosts, old) {
    const disabled = Boolean(old);

    openForm({
      title: `Set ${kind.noun}`,
      action: "Save",
      body: () => [
        selectField("Vhost", "vhost", vhosts, { value: old?.vhost, disabled }),
        kind.ends.includes("exchange") &&
          textField("Exchange", "exchange", { value: old?.exchange, required: true, disabled }),
        kind.rights.map((right) => textField(label(right), right, { value: old?.[right] ?? ".*" })),
        h("small", kind.help),
      ],
      async submit(values) {
        const { vhost, ...body } = { ...old, ...values };

        await call("PUT", [kind.collection, vhost, user], { body });
        toast("Permission saved");
        visit.refresh();
      },
    });
  }

  function revoke(kind, { vhost, exchange }) {
    const [who, where] = [user, exchange ?? vhost].map((it) => h("b", name(it)));
    const effect = exchange ? " may then use any routing key on " : " will lose its access to ";

    confirmFirst(`Remove ${kind.noun}`, [who, effect, where, "."], async () => {
      await call("DELETE", [kind.collection, vhost, user, ...(exchange ? [exchange] : [])]);
      toast("Permission removed");
      visit.refresh();
    });
  }

  function remove() {
    const warning = user === currentUser().name && " That is you: you will be logged out.";
    const text = [h("b", name(user)), " and its permissions will be deleted.", warning];

    confirmFirst("Delete user", text, async () => {
      await call("DELETE", path);
      toast("User deleted");
      go(["users"]);
    });
  }

  return { title: user, load, view };
}

function label(field) {
  return field[0].toUpperCase() + field.slice(1);
}
