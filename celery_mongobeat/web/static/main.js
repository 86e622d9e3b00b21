// Draws the page, and hands clicks, keys and typing to the modules that act on them.

import { address, kindOf } from "./address.js";
import { verdict } from "./attention.js";
import { CONTROLS } from "./controls.js";
import { cancelDialog, closeDialog, onDialogKey, submitDialog, typeInDialog } from "./dialog.js";
import { $, h, patch } from "./dom.js";
import { editorPage } from "./editor-page.js";
import { EDITOR_ACTIONS, openEditor, save, typeInEditor } from "./editor.js";
import { failuresPage } from "./failures.js";
import { valueOf } from "./fields.js";
import { visible } from "./format.js";
import { header, signInForm } from "./frame.js";
import { holdLists, showNewest } from "./holding.js";
import { jobPage } from "./job.js";
import { keyHints, onKey } from "./keys.js";
import { arrive, go, leave, navigate, pageKey, stopArriving } from "./navigation.js";
import { dismissNotice, noticeBar } from "./notices.js";
import { overview } from "./overview.js";
import { keepingPlace } from "./place.js";
import { signIn, signOut } from "./session.js";
import { currentView, feeds, refresh, state } from "./state.js";

const PAGES = { overview, job: jobPage, failures: failuresPage, editor: editorPage };
const ICONS = { bad: "icon-alert", warn: "icon-warning", good: "icon" };
const ACTIONS = {
  ...CONTROLS,
  ...EDITOR_ACTIONS,
  "sign-out": signOut,
  "cancel-dialog": cancelDialog,
  "dismiss-notice": dismissNotice,
  "show-newest": showNewest,
};

function draw() {
  if (!("job" in state.route)) return; // A sign-in link is being followed, and no page is chosen yet.
  if (kindOf(state.route) === "editor" && !state.editor && feeds.cluster.data) openEditor();
  const view = currentView();
  const { denied, outage, route } = view;
  if (denied) closeDialog();
  else if (view.cluster && $("#token")) state.signInNote = null;
  const body = denied ? signInForm(view) : view.cluster && PAGES[kindOf(route)](view);
  const main = h("main", { "data-key": denied ? "sign-in" : pageKey(route), class: outage && "stale" }, body);
  const wasSigningIn = Boolean($("#token"));
  keepingPlace(() => patch($("#app"), h("div", null, header(view), main, noticeBar(view), keyHints())));
  drawTab(view);
  holdLists();
  if (!denied) arrive();
  else if (!wasSigningIn) $("#token")?.focus();
}

// The tab tells the news too, for whoever keeps it in the background.
function drawTab(view) {
  const { denied, route } = view;
  const [kind, headline] = denied ? ["quiet", "Sign in"] : verdict(view);
  const title = [kind !== "good" && headline, !denied && visible(route.job || route.edit), "mongobeat"];
  document.title = title.filter(Boolean).join(" · ");
  const icon = `_static/${ICONS[kind] ?? "icon-unknown"}.svg`;
  if ($("link[rel=icon]").getAttribute("href") !== icon) $("link[rel=icon]").setAttribute("href", icon);
}

// A sign-in link leads to the page that was open when the last token ran out.
async function followAddress() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token !== null) {
    history.replaceState(null, "", location.pathname + location.search + address(state.route).replace(/^#$/, ""));
    await signIn(token);
  }
  navigate({ back: true });
}

addEventListener("click", (event) => {
  const button = event.target.closest("[data-action]");
  const link = event.target.closest("a[href^='#']");
  if (button) {
    // The second click of a double click could land on another button.
    if (button.ariaDisabled !== "true" && event.detail < 2) ACTIONS[button.dataset.action]({ ...button.dataset });
  } else if (link && !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey)) {
    event.preventDefault();
    const { section, back, next } = link.dataset;
    go(link.getAttribute("href"), { section, back, isNext: next, from: link });
  }
});

addEventListener("submit", (event) => {
  event.preventDefault();
  ({ "sign-in": () => signIn($("#token").value), editor: save, dialog: submitDialog })[event.target.dataset.form]();
});

let typing;
function search() {
  if ($("#search")) go(address({ ...state.route, search: $("#search").value, after: "" }), { replace: true });
}

addEventListener("input", ({ target }) => {
  if (target.id === "search") {
    clearTimeout(typing);
    typing = setTimeout(search, 200);
  } else {
    ({ editor: typeInEditor, dialog: typeInDialog })[target.form?.dataset.form]?.(target.name, valueOf(target));
  }
});

addEventListener("keydown", onDialogKey);
addEventListener("keydown", onKey);
for (const type of ["keydown", "pointerdown", "wheel"]) addEventListener(type, stopArriving, { capture: true, passive: true });
addEventListener("toggle", holdLists, { capture: true });
addEventListener("focusin", holdLists);
// A phone's Back button closes a dialog too.
$("dialog").addEventListener("cancel", (event) => {
  event.preventDefault();
  cancelDialog();
});
$("dialog").addEventListener("close", () => $("dialog").open || closeDialog());

history.scrollRestoration = "manual";
addEventListener("popstate", followAddress);
addEventListener("pagehide", () => leave());
addEventListener("redraw", draw);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
setInterval(() => document.hidden || draw(), 1000);
followAddress();
